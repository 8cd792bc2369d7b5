"""This finds what the sender of an e-mail wrote, without quoted replies, a signature or tags."""

import re

import lxml.etree
import lxml.html
import quotequail

_HTML = re.compile(r"<(?:html|body|div|p|br|table|span|blockquote)(?:\s[^<>]{0,500})?/?>", re.I)
_BLOCKS = ("br", "div", "h1", "h2", "h3", "hr", "li", "p", "td", "tr")
_SEARCHED_LINES = 200  # for the start of a quotation; the library's time grows with their square
_FEWEST_WORDS = 3  # above a forwarded message, or that message is the request
_SIGNATURE_LINES = 8
_SIGN_OFF = re.compile(
    r"--|sent from my \w+|(?:(?:best|kind|warm|many) )?(?:regards|wishes|thanks)[,.!]?"
    r"|(?:yours )?(?:sincerely|faithfully|thank you|cheers|best)[,.!]?",
    re.I,
)
_LONGEST_SIGNATURE_LINE = 6  # words, after a sign-off


def clean_email(text: str) -> str:
    """Give the new part of an e-mail; or all of it, if it has none.

    >>> clean_email("<p>My card is late.</p><p>Best regards,<br>Support</p>")
    'My card is late.'
    """
    lines = (_without_tags(text) if _HTML.search(text) else text).splitlines()
    if parts := quotequail.unwrap("\n".join(lines[:_SEARCHED_LINES])):
        own = "\n".join(parts.get(name, "") for name in ("text_top", "text_bottom"))
        if parts["type"] == "forward" and len(own.split()) < _FEWEST_WORDS:
            own += "\n" + parts.get("text", "")
        lines = own.splitlines()
    lines = [line for line in map(str.strip, lines) if line and not line.startswith(">")]
    for place in range(max(1, len(lines) - _SIGNATURE_LINES), len(lines)):
        if _SIGN_OFF.fullmatch(lines[place]) and _is_signature(lines[place:]):
            del lines[place:]
            break
    return "\n".join(lines) or text


def _is_signature(lines: list[str]) -> bool:
    return lines[0] == "--" or all(len(line.split()) <= _LONGEST_SIGNATURE_LINE for line in lines)


def _without_tags(text: str) -> str:
    try:
        page = lxml.html.document_fromstring(text.encode(), lxml.html.HTMLParser(encoding="utf-8"))
    except lxml.etree.ParserError:  # it has no element after all
        return text
    lxml.etree.strip_elements(page, "head", "script", "style", "blockquote", with_tail=False)
    for block in page.iter(*_BLOCKS):
        block.text, block.tail = "\n" + (block.text or ""), "\n" + (block.tail or "")
    return re.sub(r"\n\s*", "\n", page.text_content())
