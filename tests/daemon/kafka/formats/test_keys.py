import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.daemon import RequestError
from everlearn.daemon.kafka.formats.keys import id_in_key
from support.daemon import VECTORS
from support.data import clusters


@pytest.mark.parametrize(
    ("key", "path", "expected"),
    [
        (b"7", "id", "7"),
        (b"007", "id", "007"),
        ("tïcket 7".encode(), "id", "tïcket 7"),
        (b"{0f8fad5b-d9cb-469f}", "id", "{0f8fad5b-d9cb-469f}"),
        (b"[7]", "id", "[7]"),
        (b'"t-7"', "id", "t-7"),
        (b'\xef\xbb\xbf{"id": 7}\n', "id", 7),
        (b'{\n "tenant": 1,\n "id": 7\n}', "id", 7),
        (b'{"schema": {"type": "struct"}, "payload": {"id": 7}}', "id", 7),
        (b'{"schema": {"type": "int32"}, "payload": 7}', "id", 7),
        (b"Struct{id=7}", "id", "7"),
        (b"Struct{tenant=a,number=x,y}", "number", "x,y"),
        (b'{"number": 7, "id": 8}', "ticket.number", 7),
        (b'{"ticket": {"number": 7}}', "ticket.number", 7),
    ],
)
def test_the_id_is_found_in_each_kind_of_key(key, path, expected):
    assert id_in_key(key, path) == expected


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ((7).to_bytes(8), "binary"),
        (b"\xff\xfe7", "binary"),
        (b'{"id": 7', "not valid JSON"),
        (b'{"number": 7}', "no field 'id'.*'number'"),
        (b"Struct{number=7}", "no field 'id'"),
    ],
)
def test_a_key_that_does_not_give_the_id_is_refused(key, cause):
    with pytest.raises(RequestError, match=cause):
        id_in_key(key, "id")


@given(st.text(min_size=1) | st.integers(0, 2**63), st.booleans())
def test_an_id_in_json_comes_back(name, wrapped):
    key = {"schema": None, "payload": {"id": name}} if wrapped else {"id": name}
    assert id_in_key(json.dumps(key, ensure_ascii=False).encode(), "id") == name


def test_a_tombstone_erases_what_its_key_names_or_is_a_dead_letter(make_daemon, topics):
    daemon = make_daemon(**VECTORS, **topics.settings, kafka__tombstone_forgets=True).start()
    topics.send(topics.examples, clusters(5, prefix=""))
    sound = [b'{"id": 0}', b'{"schema": null, "payload": {"id": 1}}', b"Struct{id=2}"]
    unreadable = [(3).to_bytes(4), b'{"id": null}', None]
    for key in sound + unreadable:
        topics.send(topics.examples, [None], key=key)
    daemon.client.settle()

    assert [name for name in "01234" if daemon.client.example(name)] == ["3", "4"]
    assert daemon.metric("events_total", kind="forget") == 3
    assert [letter.key() for letter in topics.read(topics.dead_letters, 3)] == unreadable
