"""The sizes and settings of a run: one that a CPU can finish, and the paper's."""

from typing import Any, NamedTuple

from ...daemon.settings import Settings

Options = dict[str, Any]  # keyword arguments of `Engine`

_BERT = {"model": "google-bert/bert-base-uncased", "pooling": "cls"}
_PAPER = {"encoder": _BERT, "learner": {"preset": "paper"}}


class Preset(NamedTuple):
    train_rows: int | None  # of each set; None is all
    test_rows: int | None
    options: Options
    max_context: int | None = None  # characters

    def under(self, settings: Settings) -> Options:
        """Give these options, except where the user has chosen otherwise."""
        sections = ("encoder", "learner", "memory")
        chosen = settings.model_dump(mode="json", include={*sections}, exclude_unset=True)
        merged = {name: self.options.get(name, {}) | chosen.get(name, {}) for name in sections}
        return merged | settings.model_dump(include={"task", "device", "threads"})


TEXT = {
    "small": Preset(1000, 200, {"encoder": {"max_length": 64}, "learner": {"max_length": 64}}),
    "paper": Preset(115_000, 7600, _PAPER),
}
QUESTIONS = {
    "small": Preset(160, 100, {}, max_context=1200),
    "paper": Preset(None, None, _PAPER),
}
