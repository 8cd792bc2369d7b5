import string

import torch
from transformers import BertConfig, BertModel, BertTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def tiny_text_model(folder, seed=0):
    """A one-layer BERT with random weights that reads letter by letter."""
    symbols = string.ascii_lowercase + string.digits + "-"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *symbols, *(f"##{s}" for s in symbols)]
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=96,
    )
    BertModel(config).save_pretrained(folder)
    return str(folder)
