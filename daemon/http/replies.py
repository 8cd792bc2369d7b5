"""JSON replies, with the status that an error's code calls for."""

from typing import Any

import orjson
from starlette.responses import Response

_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "too_large": 413,
    "overloaded": 429,
    "unavailable": 503,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def json_reply(reply: Any) -> Response:
    failed = isinstance(reply, dict) and "error" in reply
    status = _STATUS.get(reply["error"]["code"], 400) if failed else 200
    headers = {"Cache-Control": "no-store", **_HEADERS.get(status, {})}
    return Response(orjson.dumps(reply), status, headers, media_type="application/json")
