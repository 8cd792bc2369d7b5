"""Marks for the tests that compare a GPU's answers with the CPU's."""

import pytest
import torch

from everlearn.memory.index.key_index import gpu_count

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# Where a FAISS index can be: on the CPU, or on the first GPU.
DEVICES = [None, pytest.param(0, marks=pytest.mark.skipif(not gpu_count(), reason="needs a GPU"))]
