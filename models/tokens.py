"""How many tokens a network takes, and how to feed it rows of different lengths."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

_PASS_TOKENS = 4096
_PADDING_TOKENS = 48  # about what one more pass through the network costs on a CPU


def most_tokens(network: Any, tokenizer: Any) -> int:
    limit: int = getattr(network.config, "max_position_embeddings", None) or -1
    if limit < 0:
        return int(tokenizer.model_max_length)
    # RoBERTa and its kin start to count positions after the padding index.
    table = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    skipped = getattr(table, "padding_idx", None)
    return int(min(tokenizer.model_max_length, limit if skipped is None else limit - skipped - 1))


def passes(
    lengths: Sequence[int], tokens: int = _PASS_TOKENS, padding: int = _PADDING_TOKENS
) -> Iterator[list[int]]:
    """Group rows of like length, so that little of the work goes into padding."""
    rows: list[int] = []
    real = 0
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        padded = len(rows) * lengths[row]
        if rows and (padded - real > padding or padded >= tokens):
            yield rows
            rows, real = [], 0
        rows.append(row)
        real += lengths[row]
    if rows:
        yield rows


def padded(rows: Sequence[Sequence[int]], filler: int, device: torch.device) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], True, filler).to(device)
