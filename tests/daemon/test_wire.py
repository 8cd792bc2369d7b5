import json
import math

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.daemon import RequestError, wire
from everlearn.daemon.messages import Parser
from everlearn.daemon.settings import EncoderSettings, LimitSettings
from everlearn.daemon.wire import decode, decode_body

LIMITS = LimitSettings(text_length=1000, message_bytes=5000, batch_size=10)
TEXT = Parser(EncoderSettings(), LIMITS)

# Strings and nested arrays that look like the place between two messages.
LOOKALIKES = st.recursive(
    st.sampled_from([1, "},{", '},{"id"', "]"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "x"]), inner)
    ),
    max_leaves=8,
)


@given(st.binary(max_size=30) | st.text('{}[]",:\n\\u0d8aeNE1', max_size=30).map(str.encode))
def test_any_body_is_decoded_or_refused(body):
    try:
        messages, single = decode_body(body, LIMITS)
    except RequestError as error:
        assert error.code in ("invalid_json", "too_large")
    else:
        assert len(messages) == 1 or not single


@pytest.mark.parametrize(
    ("message", "cause"),
    [(b"[" * 4000, "nested too deeply"), (b"1" * 4500, "too many digits"), (b" " * 5001, "5,001")],
    ids=["deep", "long number", "large"],
)
def test_hostile_json_is_refused(message, cause):
    with pytest.raises(RequestError, match=cause):
        decode(message, LIMITS.message_bytes)


def test_a_bad_line_or_item_does_not_sink_the_body():
    (first, broken, last), _ = decode_body(b'\xef\xbb\xbf{"a": 1}\r\n\r\n{"a"\r\n{"a": 3}', LIMITS)
    assert (first, broken.code, last) == ({"a": 1}, "invalid_json", {"a": 3})

    (bad, nan, good), _ = decode_body(b'[{"text": "\xff"}, {"x": NaN}, {"text": "hi"}]', LIMITS)
    assert (np.isnan(nan["x"]), TEXT.event(good).input.value) == (True, "hi")
    with pytest.raises(RequestError, match="not valid UTF-8"):
        TEXT.event(bad)
    with pytest.raises(RequestError, match="more than 10 messages"):
        decode_body(b"{}\n" * 11, LIMITS)


@given(st.lists(LOOKALIKES, max_size=10), st.sampled_from([None, 1]), st.integers(1, 40))
def test_an_array_is_the_same_wherever_it_is_cut(items, indent, piece_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "_PIECE_BYTES", piece_bytes)
        assert decode_body(json.dumps(items, indent=indent).encode(), LIMITS) == (items, False)


@pytest.mark.parametrize("layout", ["array", "lines"])
def test_a_large_body_is_decoded_in_short_calls(layout, monkeypatch):
    messages = [{"id": str(n), "text": 'a},{"id" ' * 50} for n in range(1000)]
    messages[500]["score"] = math.inf
    lines = [json.dumps(message) for message in messages]
    body = "\n".join(lines) if layout == "lines" else f"[{', '.join(lines)}]"
    sizes = []
    for library in (json, orjson):
        loads = library.loads
        monkeypatch.setattr(library, "loads", lambda s, f=loads: sizes.append(len(s)) or f(s))
    assert decode_body(body.encode(), LimitSettings()) == (messages, False)
    assert max(sizes) < len(body) / 10


def test_an_error_late_in_an_array_is_placed_from_the_start_of_the_body():
    body = orjson.dumps([{"text": "x" * 100}] * 1000)[:-1] + b", oops]"
    with pytest.raises(RequestError, match=f"at character {body.index(b'oops')}"):
        decode_body(body, LimitSettings())
