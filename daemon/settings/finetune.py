"""The settings of fine-tuning."""

from typing import Annotated

from pydantic import Field, PositiveInt

from .section import Rate, Seconds, Section


class FinetuneSettings(Section):
    budget: Seconds = 3600
    epochs: Annotated[int, Field(ge=1, le=100)] = 3
    learning_rate: Rate = 5e-5
    threads: PositiveInt | None = None
    every: PositiveInt | None = None
