"""`Client`: a daemon over HTTP."""

import base64
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import httpx
import orjson

from .calls import Calls, Message, Reply
from .errors import EverlearnError, RequestError

DEFAULT_URL = "http://127.0.0.1:8080"

_BATCH_MESSAGES = 1000
_BATCH_IMAGES = 64
_BATCH_BYTES = 4 * 2**20


class Client(Calls):
    """Sends long lists in batches, and waits out a daemon that is busy, for up to `timeout`."""

    def __init__(
        self, url: str = DEFAULT_URL, token: str | None = None, timeout: float = 120
    ) -> None:
        self._timeout = timeout
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
            self._http = httpx.Client(base_url=base, headers=headers, timeout=timeout)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise EverlearnError(f"The URL or the token cannot be used: {error}.") from error

    def _learn(self, events: list[Message]) -> Reply:
        receipt: Reply = {"accepted": 0, "ids": [], "rejected": [], "warnings": []}
        for first, body in _batches(events):
            part = self._call("POST", "/v1/examples", content=body)
            part["rejected"] = [r | {"index": r["index"] + first} for r in part["rejected"]]
            receipt = {name: total + part[name] for name, total in receipt.items()}
        return receipt

    def _predict(self, requests: list[Message]) -> list[Reply]:
        parts = (self._call("POST", "/v1/predict", content=body) for _, body in _batches(requests))
        return [reply for part in parts for reply in part]

    def status(self) -> Reply:
        return dict(self._call("GET", "/v1/status"))

    def labels(self) -> list[Reply]:
        return list(self._call("GET", "/v1/labels")["labels"])

    def example(self, example_id: str) -> Reply | None:
        try:
            return dict(self._call("GET", "/v1/examples", params={"id": example_id}))
        except RequestError as error:
            if error.code != "not_found":
                raise
            return None

    def review(self, limit: int = 20, kind: str = "all") -> Reply:
        return dict(self._call("GET", "/v1/review", params={"limit": limit, "kind": kind}))

    def settle(self) -> None:
        """Wait until the daemon is idle. Under steady traffic that may be never."""
        deadline = time.monotonic() + self._timeout
        while not self.status()["idle"]:
            if time.monotonic() > deadline:
                raise EverlearnError(f"The daemon was still busy after {self._timeout:g} seconds.")
            time.sleep(0.05)

    def close(self) -> None:
        self._http.close()

    def _call(self, method: str, path: str, **options: Any) -> Any:
        deadline, pause = time.monotonic() + self._timeout, 0.05
        place = self._http.base_url.copy_with(userinfo=b"")
        while True:
            try:
                response = self._http.request(method, path, **options)
            except httpx.HTTPError as error:
                raise EverlearnError(
                    f"No answer from the daemon at {place} ({error}). Is `everlearn serve` running?"
                ) from error
            if response.status_code != 429 or time.monotonic() + pause > deadline:
                break
            time.sleep(pause)
            pause = min(2 * pause, 2)
        try:
            reply = orjson.loads(response.content)
            if response.is_success:
                return reply
            refusal = RequestError(reply["error"]["code"], reply["error"]["message"])
        except (ValueError, KeyError, TypeError):
            raise EverlearnError(
                f"{place} answered with status {response.status_code}, but not as everlearn does."
            ) from None
        raise refusal


def _batches(messages: list[Message]) -> Iterator[tuple[int, bytes]]:
    """JSON arrays, each with the index of its first message."""
    first, size = 0, 0
    parts: list[bytes] = []
    for index, part in enumerate(map(_serialize, messages)):
        most = (
            _BATCH_IMAGES
            if part.startswith(b"{") and "image" in messages[index]
            else _BATCH_MESSAGES
        )
        if parts and (len(parts) >= most or size + len(part) > _BATCH_BYTES):
            yield first, b"[%b]" % b",".join(parts)
            first, size, parts = index, 0, []
        parts.append(part)
        size += len(part)
    if parts:
        yield first, b"[%b]" % b",".join(parts)


def _serialize(message: Message) -> bytes:
    try:
        return orjson.dumps(message, _plain, orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:  # a broken character, say: send it, for the daemon to reject by index
        return json.dumps(message, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    # What JSON has no form for goes as an object, which no field of a message accepts.
    return value.tolist() if hasattr(value, "tolist") else {"type": type(value).__name__}
