"""Decides who may call: the bearer token, and no web page from another origin."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from ..errors import RequestError
from ..settings import HttpSettings, is_loopback


def check_host(settings: HttpSettings, headers: Headers) -> None:
    """Refuse other host names if there is no token: a site can point its own at 127.0.0.1."""
    if settings.token or settings.allow_anonymous or "host" not in headers:
        return
    if not is_loopback(_split(f"//{headers['host']}")[0]):
        raise RequestError(
            "forbidden",
            "Without a token the daemon answers only as localhost. Set EVERLEARN_HTTP__TOKEN or"
            " EVERLEARN_HTTP__ALLOW_ANONYMOUS.",
        )


def check_caller(settings: HttpSettings, headers: Headers) -> None:
    check_host(settings, headers)
    if "sec-fetch-site" in headers:
        foreign = headers["sec-fetch-site"] not in ("same-origin", "none")
    else:
        foreign = "origin" in headers and _split(headers["origin"])[1] != headers.get("host")
    if foreign:
        raise RequestError("forbidden", "Web pages from other origins may not call the daemon.")
    if settings.token:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        expected = settings.token.get_secret_value().encode()
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), expected):
            raise RequestError("unauthorized", "Send the token as `Authorization: Bearer TOKEN`.")


def _split(url: str) -> tuple[str, str]:
    """Give a URL's host name, and its host with the port."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.hostname or "", parts.netloc
