"""A fine-tuned model's folder says what it started from, and which examples it was trained on."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

FILE = "everlearn_finetune.json"


class Provenance(BaseModel):
    model: str  # the original, which no example has touched
    revision: str | None
    time: int  # when the examples were read, in microseconds
    priorities: frozenset[int]  # the hashes of their ids

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        path = folder / FILE
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(self.model_dump_json())
