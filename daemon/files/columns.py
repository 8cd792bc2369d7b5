"""Decides which of a file's columns gives which field of a message."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..protocol.inputs import KINDS
from .rows import Columns, FileError

log = logging.getLogger(__name__)

INPUTS = tuple(KINDS)
FIELDS = ("id", *INPUTS, "label", "subject", "op", "to", "question", "answer", "features")
_FLAGGED = ("text", "label", "id", "subject", "vector")
QUESTION_FIELDS = {"context", "question", "answer"}
_SYNONYMS = {
    "text": ("message", "sentence", "utterance", "body"),
    "label": ("category", "intent", "class"),
}
TAG_COLUMNS = ("labels", "tags")  # read only from a table with no other column of labels
_OPTIONS = ("confirmed", "remembered", "top k", "adapt", "explain", "remember", "time")
# What Label Studio's short export has beside a task's data and its annotation.
_LABEL_STUDIO = {"annotation id", "annotator", "created at", "updated at", "lead time", "agreement"}
_SEPARATORS = re.compile(r"[\s_\ufeff\u200b]+")
_PANDAS_INDEX = re.compile(r"unnamed: 0|index level \d+")
_POSITION = re.compile(r"[1-9]\d{0,3}")
_NAMES_SHOWN = 20


def normalize(name: str) -> str:
    """Give the form in which names are compared: case, spacing and underscores do not count."""
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFKC", name)).strip().casefold()


def flag_of(field: str) -> str:
    return f"--{field.split()[0].removesuffix('s')}-column"


def listing(names: Iterable[str]) -> str:
    """Quote names for a message, cut short because a row of data may stand in for a header."""
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN]) + (", ..." if len(shown) > _NAMES_SHOWN else "")


@dataclass(frozen=True)
class Selection:
    """What the caller asks of a file's columns."""

    columns: Columns
    need_label: bool
    ignore_label: bool
    whole_rows: bool = False  # whether the other columns are wanted too, in each row's `source`

    @property
    def chosen(self) -> dict[str, str]:
        """Give the fields that the caller decided, with their columns ("" for none)."""
        chosen = self.columns.named
        return chosen | {"label": ""} if self.ignore_label else chosen

    @property
    def by_position(self) -> bool:
        """Say whether the caller gave columns only by their positions, from 1."""
        given = list(filter(None, self.chosen.values()))
        return bool(given) and all(map(_POSITION.fullmatch, given))

    def count_known(self, names: Iterable[str]) -> int:
        """Say how many of these names could be a column to read."""
        known = {*FIELDS, *_SYNONYMS["text"], *_SYNONYMS["label"]}
        known.update(
            normalize(name)
            for name in self.chosen.values()
            if name.strip() and not self.by_position
        )
        return len(known.intersection(map(normalize, names)))

    def match_table(self, header: Sequence[str]) -> dict[str, int]:
        """Map each field to its place in a table's header."""
        places = self._match(header)
        if "subject" in places and "subject" not in self.chosen:
            names = {normalize(header[place]) for place in _named(header)}
            if not names <= {*FIELDS, "labels", "time"}:
                log.warning(
                    "The column %r is ignored, as it may be a title. If it says whose data "
                    "each row is, name it with --subject-column.",
                    header[places.pop("subject")],
                )
        self._require_input(header, places)
        lacks_label = (
            places.keys().isdisjoint(("label", "answer", "op")) and "label" not in self.chosen
        )
        tags = [p for p, n in enumerate(header) if normalize(n) in TAG_COLUMNS]
        if lacks_label and len(tags) == 1 and tags[0] not in places.values():
            return places | {"labels": tags[0]}
        self._require_label(header, places)
        if lacks_label:
            # A nameless first column is a row number; a nameless later one could be anything.
            unused = [
                name
                for place, name in enumerate(header)
                if place not in places.values()
                and (place in _named(header) or (place > 0 and not name.strip()))
            ]
            if unused:
                raise FileError(_ask_for_label(unused))
        return places

    def match_objects(
        self, keys: Sequence[str], holds_labels: Callable[[str], bool]
    ) -> dict[str, int]:
        """Map each field to its place among all the keys that a file's JSON objects have.

        `holds_labels` says whether a key's values could each be one label.
        """
        places = self._match(keys)
        self._require_input(keys, places)
        unused = []
        has_input = not places.keys().isdisjoint(INPUTS)
        if has_input and places.keys().isdisjoint(("label", "question")):
            unused = [
                key
                for place, key in enumerate(keys)
                if place not in places.values() and normalize(key) not in (*FIELDS, *_OPTIONS)
            ]
        if unused and "label" not in self.chosen:
            if (key := _exported_label(unused)) and holds_labels(key):
                log.warning("The labels are read from %r. --label-column names another key.", key)
                places["label"] = keys.index(key)
            elif not (self.need_label or "labels" in unused):  # which the daemon speaks of itself
                # Unlike a table's columns, the keys are sent on, and the daemon may read one.
                log.warning("The rows are sent without labels: %s", _ask_for_label(unused))
        self._require_label(keys, places)
        return places

    def _match(self, names: Sequence[str]) -> dict[str, int]:
        chosen = self.chosen
        places = {field: _chosen_place(names, field, n) for field, n in chosen.items() if n}

        def find(field: str, accepted: Sequence[str]) -> None:
            if field in chosen or field in places:
                return
            taken = set(places.values())
            found = [i for i, n in enumerate(names) if i not in taken and normalize(n) in accepted]
            if len(found) > 1:
                flag = f"Choose one with --{field}-column, or keep"
                raise FileError(
                    f"the {field} could be in any of {listing(names[i] for i in found)}. "
                    f"{flag if field in _FLAGGED else 'Keep'} only one of them."
                )
            if found:
                places[field] = found[0]

        # Beside a text or alone, these are only other columns of an export.
        present = set(map(normalize, names))
        asks = {"context", "question"} <= present and chosen.keys().isdisjoint(INPUTS)
        unread = {"context", "question"} if present == {"id", "answer"} else QUESTION_FIELDS
        for field in FIELDS:
            if (asks and "text" not in present) or field not in unread:
                find(field, [field])
        if places.keys().isdisjoint(INPUTS):
            find("text", _SYNONYMS["text"])
        find("label", _SYNONYMS["label"])
        return places

    def _require_input(self, names: Sequence[str], places: dict[str, int]) -> None:
        if "op" in places or not places.keys().isdisjoint(INPUTS):
            return
        remedy = "Name it with --text-column (or --vector-column)"
        if "id" in places and not places.keys().isdisjoint(("label", "answer")):
            if len(_named(names)) <= 2 or self.chosen.get("text") == "":
                return
            remedy += ", or pass --text-column '' if the rows only label earlier examples"
        elif not places:
            remedy += (
                ". You can also add a header such as text,label, or give positions:"
                " --text-column 2 --label-column 1"
            )
        raise FileError(f"there is no text column among {listing(names)}. {remedy}.")

    def _require_label(self, names: Sequence[str], places: dict[str, int]) -> None:
        if self.need_label and "label" not in places:
            raise FileError(
                f"labels are needed, but there is no label column among {listing(names)}. "
                "Name it with --label-column."
            )


def _ask_for_label(unused: Sequence[str]) -> str:
    return (
        f"no column is named 'label', but it may be among {listing(unused)}. Name it "
        "with --label-column, or pass --label-column '' if the rows have no labels."
    )


def _exported_label(unused: Sequence[str]) -> str | None:
    """Find the key under which a labelling tool wrote the labels, if only one can be it."""
    keys = {normalize(key): key for key in unused}
    if "labels" in keys:
        return keys["labels"]
    own = [key for name, key in keys.items() if name not in _LABEL_STUDIO]
    return own[0] if "annotation id" in keys and len(own) == 1 else None


def _named(names: Sequence[str]) -> list[int]:
    """Give the places of the columns that someone named."""
    normal = map(normalize, names)
    return [i for i, name in enumerate(normal) if name and not _PANDAS_INDEX.fullmatch(name)]


def _chosen_place(names: Sequence[str], field: str, wanted: str) -> int:
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if normalize(name) == normalize(wanted)]
    if not found and _POSITION.fullmatch(wanted) and int(wanted) <= len(names):
        return int(wanted) - 1
    if not found:
        raise FileError(
            f"{flag_of(field)} names {wanted!r}, which is not among {listing(names)}. "
            "Choose one of those."
        )
    if len(found) > 1:
        raise FileError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
    return found[0]
