"""Where one input is stored many times under different labels, their shares are the answer."""

import numpy as np
import torch
from torch import Tensor

from ...memory.index import Memory, Neighbors
from .base import Queries

_SAME_KEY = 0.995  # the least similarity of one input's keys, over precisions
_COUNTED = 256  # copies at most
_MODEL_VOTES = 2  # the model's own probabilities count as much as this many copies


def follow_copies(memory: Memory, queries: Queries, near: Neighbors, answers: Tensor) -> Tensor:
    """Move probabilities towards the labels of a query's copies, where equal keys disagree.

    A temperature that suits the other examples would turn a split of 60 to 40 into a certainty.
    """
    disagree = (near.similarities > _SAME_KEY) & (near.classes != near.classes[:, :1])
    for row in disagree.any(dim=1).nonzero()[:, 0].tolist() if queries.digests else ():
        numbers, classes, similarities = memory.index.nearest(queries.keys.units[[row]], _COUNTED)
        alike = similarities > _SAME_KEY
        digests = memory.ledger.digests(numbers[alike].tolist())
        same = [digests[number] == queries.digests[row] for number in numbers[alike].tolist()]
        votes = np.bincount(classes[alike][same], minlength=answers.shape[1])
        if votes.sum() > 1:
            counted = torch.from_numpy(votes).to(answers) + _MODEL_VOTES * answers[row]
            answers[row] = counted / counted.sum()
    return answers
