"""A task says what a label is: how it is read, shown, answered and scored. `TASKS` lists them."""

from .base import Task
from .classify import Classify
from .qa import QuestionAnswering
from .tag import Tag

TASKS: dict[str, Task] = {"classify": Classify(), "tag": Tag(), "qa": QuestionAnswering()}
