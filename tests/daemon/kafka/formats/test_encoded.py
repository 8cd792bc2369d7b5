import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everlearn.daemon import RequestError
from everlearn.daemon.kafka.client.failures import BrokerError
from everlearn.daemon.kafka.client.records import LastRecord
from everlearn.daemon.kafka.formats.encoded import ProgressReport, read_record, write_event
from everlearn.memory.keys import Keys
from everlearn.memory.ledger.events import Forget, Input, Relabel, Remember, Unlabel, Upsert
from everlearn.memory.ledger.questions import Answer
from everlearn.memory.ledger.stamps import make_stamp

(KEY,) = Keys.round(np.array([[0.1, -2.0, 3.3]])).split()
SOUND = json.loads(
    write_event(Upsert("a", Input("text", "hi", b"hi", b"1", 1), "x"), (1, 2, 3), "e", KEY)
)

names = st.text(min_size=1)
some = st.none() | names
contents = st.one_of(
    st.tuples(st.just("image"), st.binary()),
    st.tuples(st.sampled_from(["text", "context"]), st.text().map(str.encode)),
    st.just(("vector", b"")),
)
inputs = st.builds(lambda c, digest: Input(c[0], None, c[1], digest, 1), contents, st.binary())
answers = st.none() | st.builds(Answer, names, st.none() | st.integers(0, 2**31))
events = st.one_of(
    st.builds(Upsert, names, inputs, some, some, st.none() | st.booleans(), answers),
    st.builds(Upsert, names, st.none(), names),
    st.builds(Remember, names, inputs, some, some),
    st.builds(Unlabel, names),
    st.builds(Forget, names),
    st.builds(Forget, subject=names),
    st.builds(Relabel, names, some),
)


@settings(max_examples=50)
@given(events, st.tuples(st.integers(0, 2**63 - 1), st.integers(0, 999), st.integers(0, 2**62)))
def test_an_event_comes_back_with_its_stamp_and_key(event, stamp):
    keyed = getattr(event, "input", None) is not None
    found = read_record(write_event(event, stamp, "identity", KEY if keyed else None))

    given = keyed and replace(event.input, key=KEY, encoder="identity")
    expected = replace(event, input=given) if keyed else event
    assert found == (make_stamp(*stamp), expected, stamp[2], "identity" if keyed else None)


def test_a_progress_report_comes_back():
    report = ProgressReport(topic="examples", start=4, end=9, last=LastRecord(8, 1234))
    assert read_record(report.model_dump_json().encode()) == report


@pytest.mark.parametrize(
    "value",
    [
        None,
        [],
        {"id": "private", "text": "private", "label": "a"},
        SOUND | {"id": None},
        SOUND | {"op": "private"},
        SOUND | {"stamp": [1, -1, 0]},
        *(
            SOUND | {"input": SOUND["input"] | {"key": base64.b64encode(key).decode()}}
            for key in (b"", b"odd", np.float16([1, np.nan]).tobytes())
        ),
    ],
)
def test_a_stranger_on_the_encoded_topic_is_refused_without_being_quoted(value):
    with pytest.raises(RequestError, match="not a record of an encode worker") as refusal:
        read_record(None if value is None else json.dumps(value).encode())
    assert "private" not in str(refusal.value)


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(BrokerError, match=r"format 2.*Upgrade the replicas"):
        read_record(json.dumps(SOUND | {"format": 2}).encode())
