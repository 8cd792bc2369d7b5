"""Reads users' data files: CSV, TSV, JSON, JSON Lines, xlsx and Parquet."""

from .reader import read_rows
from .rows import Columns, FileError, Row

__all__ = ["Columns", "FileError", "Row", "read_rows"]
