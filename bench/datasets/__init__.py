"""Finds and reads data sets. docs/bench.md describes the layouts."""

from .base import Dataset, Part
from .catalog import load
