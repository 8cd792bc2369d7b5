"""An example's tags are stored as one label, so that they are set and corrected together.

>>> labels_in(join_tags(["b", "a", "b"])), labels_in(join_tags([])), labels_in("a")
(['a', 'b'], [], ['a'])
"""

from collections.abc import Iterable

import orjson

MARK = "\x1f"  # it counts as a space, so no label that a message gives can start with it


def join_tags(tags: Iterable[str]) -> str:
    return MARK + orjson.dumps(sorted(set(tags))).decode()


def is_tag_set(label: str) -> bool:
    return label.startswith(f"{MARK}[")


def labels_in(label: str | None) -> list[str]:
    """Give the tags of a stored label. An ordinary label is its own only tag."""
    if label is None:
        return []
    return orjson.loads(label[1:]) if is_tag_set(label) else [label]
