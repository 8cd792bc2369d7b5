"""A stream of question answering domains."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from ..errors import DataError
from .files import open_text
from .streams import Domain, Example, Sample, Streams, find_folder, shuffled

log = logging.getLogger(__name__)

_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
_GAP = re.compile(r"[\s\ufeff]*")


class _Answer(BaseModel):
    text: str = Field(min_length=1)
    start: int = Field(ge=0, validation_alias=AliasChoices("start", "answer_start"))


class _Question(BaseModel):
    question: str = Field(min_length=1)
    answers: list[_Answer]


class _Row(_Question):
    context: str


class _Paragraph(BaseModel):
    context: str
    qas: list[_Question]


class _Article(BaseModel):
    paragraphs: list[_Paragraph]


class _Squad(BaseModel):
    data: list[_Article]


def question_streams(names: Sequence[str], sample: Sample, max_context: int | None) -> Streams:
    """Read the domains, in the order of `names`."""
    domains = [sample.draw(_domain(name, max_context), "context") for name in names]
    order = [domain.name for domain in domains]
    if len(set(order)) < len(order):
        raise DataError("Two of the domains have the same name. Give each once.")
    return Streams(domains, {"1": order}, ["F1", "exact match"], _mark)


def read_questions(path: Path) -> list[Example]:
    """SQuAD's format, or a row for each question. The first answer is the one to learn."""
    examples, unanswered = [], 0
    for context, asked in _questions(path):
        if not asked.answers:
            unanswered += 1
            continue
        first = asked.answers[0]
        if not context.startswith(first.text, first.start):
            raise DataError(
                f"{path}: the answer to {asked.question!r} is not at character {first.start} of"
                " its context."
            )
        request = {"context": context, "question": asked.question}
        truths = [answer.text for answer in asked.answers]
        examples.append(Example(request, {"answer": first.model_dump()}, truths))
    if not examples:
        raise DataError(f"{path} has no question with an answer.")
    if unanswered:
        log.warning("%s: questions with no answer are left out (%d).", path, unanswered)
    return examples


def _questions(path: Path) -> Iterator[tuple[str, _Question]]:
    for number, value in enumerate(_values(path), 1):
        try:
            if isinstance(value, dict) and "data" in value:
                for article in _Squad.model_validate(value).data:
                    for paragraph in article.paragraphs:
                        yield from ((paragraph.context, asked) for asked in paragraph.qas)
            else:
                row = _Row.model_validate(value)
                yield row.context, row
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"])) or "the row"
            raise DataError(f"{path}, record {number}, {field}: {problem['msg']}.") from error


def _values(path: Path) -> Iterator[object]:
    """Give each JSON value of a file, whether it has one, an array of them, or one on each line."""
    with open_text(path) as file:
        content = file.read()
    decoder, at = json.JSONDecoder(), 0
    while (gap := _GAP.match(content, at)) and gap.end() < len(content):
        try:
            value, at = decoder.raw_decode(content, gap.end())
        except json.JSONDecodeError as error:
            raise DataError(f"{path} is not valid JSON: {error}.") from error
        yield from value if isinstance(value, list) else [value]


def _domain(name: str, max_context: int | None) -> Domain:
    folder = find_folder([name])
    if folder is None:
        raise DataError(f"There is no folder {name}, under EVERLEARN_DATA_DIR or as a path.")

    def examples(path: Path) -> list[Example]:
        found = read_questions(path)
        if max_context is not None:
            found = [each for each in found if len(each.request["context"]) <= max_context]
        if not found:
            raise DataError(f"Every context in {path} is too long. Raise --max-context.")
        return shuffled(found, 0)

    train, test = _file(folder, "train"), _file(folder, "test", "dev", "val")
    return Domain(folder.resolve().name, examples(train), examples(test))


def _file(folder: Path, *beginnings: str) -> Path:
    files = sorted(path for path in folder.iterdir() if path.name.lower().endswith(_SUFFIXES))
    for beginning in beginnings:
        paths = [path for path in files if path.name.lower().startswith(beginning)]
        if len(paths) > 1:
            raise DataError(f"{folder} has both {paths[0].name} and {paths[1].name}. Keep one.")
        if paths:
            return paths[0]
    raise DataError(f"{folder} needs a JSON file whose name begins with {' or '.join(beginnings)}.")


def _mark(reply: Mapping[str, Any], truths: Sequence[str]) -> list[float]:
    from ...models.answer_scores import exact_match, f1

    text = reply["answer"]["text"] if reply["answer"] else ""
    return [float(max(score(text, truth) for truth in truths)) for score in (f1, exact_match)]
