"""The index holds keys from the ledger in FAISS, for nearest-neighbour search and replay."""

from .key_index import Examples, KeyIndex, Nearest, Neighbors, gpu_count
from .labels import NO_CLASS, Labels
from .memory import Content, Memory
from .upkeep import IndexUpkeep
