import gzip
import json
from pathlib import Path

import pytest

from everlearn.bench.errors import DataError
from everlearn.bench.lifelong.questions import question_streams, read_questions
from everlearn.bench.lifelong.results import Figure
from everlearn.bench.lifelong.streams import Sample
from everlearn.bench.lifelong.texts import read_numbered, text_streams

ALL = Sample(None, None)
ORIGINALS = (
    *("yelp_review_full_csv", "ag_news_csv", "dbpedia_csv"),
    *("amazon_review_full_csv", "yahoo_answers_csv"),
)
CONTEXT = "Zoë 🙂 left Köln on the first of May."
ASKED = {"question": "When?", "answers": [{"text": "first of May", "answer_start": 23}]}


@pytest.fixture
def originals(data_dir):
    """The publisher's five folders, each with eight rows of two classes, grouped by class."""
    for name in ORIGINALS:
        (data_dir / name).mkdir()
        for part in ("train", "test"):
            rows = [f'"{1 + row // 4}","{name} {part} {row}"\n' for row in range(8)]
            (data_dir / name / f"{part}.csv").write_text("".join(rows))


def squad(*questions, context=CONTEXT):
    return {"version": "1.1", "data": [{"paragraphs": [{"context": context, "qas": questions}]}]}


def labels(domain):
    return sorted(example.target["label"] for example in domain.train)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", "])
def test_the_publishers_csv_is_read_with_its_first_row(encoding, delimiter):
    text = '"3"|"Café"|""|"a ""b"", c\\nd"\r\n\r\n10|only a title||\r\n'.replace("|", delimiter)
    Path("train.csv").write_bytes(text.encode(encoding))
    part = read_numbered(Path("train.csv"))
    assert (part.inputs, part.labels) == (['Café\na "b", c\nd', "only a title"], ["3", "10"])


@pytest.mark.parametrize("row", ['"x","text"', '"2",""', '"2","never closed'])
def test_a_bad_csv_row_is_named(row):
    Path("train.csv").write_text(f'"1","fine"\n{row}')
    with pytest.raises(DataError, match=r"train\.csv, line 2"):
        read_numbered(Path("train.csv"))


def test_a_sample_has_every_label_and_only_the_ratings_share_theirs(originals):
    streams = text_streams(["1"], Sample(4, 2))
    assert {domain.name: labels(domain)[1:3] for domain in streams.domains} == {
        "yelp": ["stars/1", "stars/2"],
        "ag_news": ["ag_news/1", "ag_news/2"],
        "dbpedia14": ["dbpedia14/1", "dbpedia14/2"],
        "amazon": ["stars/1", "stars/2"],
        "yahoo": ["yahoo/1", "yahoo/2"],
    }
    assert {(len(domain.train), len(domain.test)) for domain in streams.domains} == {(4, 2)}


def test_the_sets_come_one_after_another_unless_mixed(originals):
    streams = text_streams(["2"], ALL)

    def sets(**options):
        stream = streams.examples(streams.orders["2"], seed=0, **options)
        return [example.request["text"].split("_")[0] for example in stream]

    ordered = [name for name in ("dbpedia", "yahoo", "ag", "amazon", "yelp") for _ in range(8)]
    assert sets() == ordered != sets(mixed=True)
    assert sorted(sets(mixed=True)) == sorted(ordered)


def test_trec6_stands_in_only_for_a_missing_yahoo(originals, write_set, data_dir):
    rows = [{"text": "Who?", "label": "human"}]
    write_set("trec6", rows, rows)
    assert text_streams(["3"], ALL).orders["3"][1] == "yahoo"
    (data_dir / "yahoo_answers_csv").rename(data_dir / "elsewhere")
    streams = text_streams(["3"], ALL)
    assert streams.orders == {"3": ["yelp", "trec6", "amazon", "dbpedia14", "ag_news"]}
    assert labels(streams.domains[-1]) == ["trec6/human"]


def test_ratings_of_both_formats_are_the_same_labels(originals, write_set):
    rows = [{"text": "bad", "label": "1 star"}, {"text": "poor", "label": "2 stars"}]
    write_set("yelp", rows, rows)
    yelp, _, _, amazon, _ = text_streams(["1"], Sample(2, 2)).domains
    assert labels(yelp) == labels(amazon) == ["stars/1", "stars/2"]

    write_set("yelp", [{"text": "bad", "label": "0"}], rows)
    with pytest.raises(DataError, match="ratings from 1 to 5"):
        text_streams(["1"], ALL)


def test_squads_format_and_rows_give_the_same_questions(caplog):
    both = ASKED | {"answers": [*ASKED["answers"], {"text": "May", "start": 32}]}
    Path("a.json").write_text(json.dumps(squad(both, {"question": "Why?", "answers": []})))
    Path("b.jsonl.gz").write_bytes(gzip.compress(json.dumps(both | {"context": CONTEXT}).encode()))
    expected = (
        {"context": CONTEXT, "question": "When?"},
        {"answer": {"text": "first of May", "start": 23}},
        ["first of May", "May"],
    )
    assert read_questions(Path("a.json")) == read_questions(Path("b.jsonl.gz")) == [expected]
    assert "no answer are left out (1)" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(squad(ASKED, context=f" {CONTEXT}")), "'When\\?' is not at character 23"),
        (json.dumps(ASKED), "record 1, context: Field required"),
        (json.dumps(squad(ASKED))[:-1], "not valid JSON"),
        ("", "no question with an answer"),
    ],
)
def test_a_bad_file_of_questions_is_explained(content, message):
    Path("train.json").write_text(content)
    with pytest.raises(DataError, match=message):
        read_questions(Path("train.json"))


def test_held_out_questions_are_training_rows_on_unlearned_contexts(data_dir):
    (folder := data_dir / "trips").mkdir()
    rows = [ASKED | {"context": CONTEXT + "!" * (row % 4)} for row in range(12)]
    (folder / "train-v1.1.json").write_text(json.dumps(rows))
    (folder / "dev-v1.1.json").write_text(json.dumps(squad(ASKED, context=f"{CONTEXT}?")))

    def contexts(sample):
        (domain,) = question_streams(["trips"], sample, max_context=len(CONTEXT) + 2).domains
        return [[each.request["context"] for each in part] for part in (domain.train, domain.test)]

    assert contexts(Sample(1, None))[1] == [f"{CONTEXT}?"]
    learned, held = contexts(Sample(1, None, held_out=True))
    assert len(held) == 6
    assert sorted([*learned, *set(held)]) == [CONTEXT, f"{CONTEXT}!", f"{CONTEXT}!!"]
    with pytest.raises(DataError, match="no rows left"):
        contexts(Sample(None, None, held_out=True))


def test_an_answer_is_marked_against_the_best_of_its_truths(write_set):
    write_set("trips", *[[ASKED | {"context": CONTEXT}]] * 2)
    streams = question_streams(["trips"], ALL, None)

    def marks(text):
        found = streams.mark({"answer": {"text": text}}, ["first of May", "May"])
        return dict(zip(streams.figures, found, strict=True))

    assert marks("may.") == {"F1": 1, "exact match": 1}
    assert marks("first of") == {"F1": pytest.approx(0.8), "exact match": 0}


def test_every_domain_counts_the_same_in_the_mean():
    figure = Figure.of({"small": [1, 0], "large": [1, 1, 1, 0]})
    assert (figure.by_domain, figure.mean) == ({"small": 0.5, "large": 0.75}, 0.625)
    assert figure.standard_error == pytest.approx((0.5 / 2 + 0.25 / 4) ** 0.5 / 2)
