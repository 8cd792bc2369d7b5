"""Exact match and F1 between answers, compared as SQuAD does."""

import re
import string
from collections import Counter

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")


def _words(answer: str) -> list[str]:
    return _ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(predicted: str, truth: str) -> bool:
    """
    >>> exact_match("the  Blue car.", "blue car")
    True
    """
    return _words(predicted) == _words(truth)


def f1(predicted: str, truth: str) -> float:
    """
    >>> f1("a red red car", "red van"), f1("car", "van")
    (0.4, 0.0)
    """
    ours, theirs = Counter(_words(predicted)), Counter(_words(truth))
    total = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / total if total else 1.0
