import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.daemon.protocol.inputs.mail import clean_email

ASKED = "My café card is late."
HEADER = "On Mon, 3 Mar 2025 at 10:00, Support <help@example.com> wrote:"
OUTLOOK = "From: help@example.com\nSent: Monday\nTo: you@example.com\nSubject: Hi"


@pytest.mark.parametrize(
    "mail",
    [
        f"{ASKED}\n\n{HEADER}\n> an older request",
        f"{ASKED}\r\n\r\nKind regards,\r\nA customer\r\n\r\n{HEADER}\r\n> older\r\n",
        f"{HEADER}\n> an older request\n\n{ASKED}",
        f"> an older request\n{ASKED}",
        f"{ASKED}\n\n{OUTLOOK}\n\nan older request",
        f"---------- Forwarded message ---------\n{OUTLOOK}\n\n{ASKED}",
        f"{ASKED}\n-- \nA customer, who has a long title in a company of many words",
        f"{ASKED}\n\nSent from my phone",
        f"<html><style>p {{}}</style><p>My <b>caf&eacute;</b> card is late.</p><div>{HEADER}"
        "</div><blockquote>an older request</blockquote></html>".replace("<help", "&lt;help"),
    ],
)
def test_only_the_new_request_is_left(mail):
    assert clean_email(mail) == ASKED


@pytest.mark.parametrize(
    "text",
    [
        "if a <b and c> d, it fails",
        "> nothing but a quotation",
        "Thanks",
        "Hello\nThanks\nbut my card has still not come after three weeks",
    ],
)
def test_a_text_with_nothing_to_drop_stays(text):
    assert clean_email(text) == text


@given(
    st.lists(st.sampled_from([HEADER, OUTLOOK, "<br>", "<p>", ">", "--", "\n", "\0", "a", "<!--"]))
)
def test_something_is_always_left(parts):
    text = "".join(parts) + "."
    assert clean_email(text).strip()


@pytest.mark.parametrize("piece", ["On ", "From: x\n", "\n", ">", "<p ", "<div>", "-", " "])
def test_a_long_odd_text_is_cleaned_quickly(piece):
    started = time.process_time()
    clean_email("<br>" + piece * (100_000 // len(piece)) + "a")
    assert time.process_time() - started < 2
