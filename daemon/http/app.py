"""The HTTP routes."""

from asyncio import wrap_future
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import RequestError
from ..protocol import schema
from .bodies import Bodies
from .download import BackupResponse
from .guard import check_caller
from .operations import operations
from .replies import json_reply
from .service import Service

_TAR = {BackupResponse.media_type: {"schema": {"type": "string", "format": "binary"}}}
_WAIT = {
    "name": "wait",
    "in": "query",
    "description": "With Kafka, also wait until this daemon has applied the events.",
    "schema": {"type": "boolean"},
}
_CONSOLE = Path(__file__).with_name("console")
_CONSOLE_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"


def create_app(service: Service) -> ASGIApp:
    app = FastAPI(title="everlearn", version=version("everlearn"), redoc_url=None)
    api = _api(service)
    app.include_router(api)
    registry, http = service.worker.metrics.registry, service.worker.settings.http
    app.include_router(operations(service.unhealthy, service.unready, registry, http))
    files = {path.name: path for path in _CONSOLE.iterdir()}

    @app.get("/", include_in_schema=False)
    @app.get("/console/{name}", include_in_schema=False)
    async def console(name: str = "index.html") -> Response:
        if name not in files:
            raise HTTPException(404)
        headers = {"Content-Security-Policy": _CONSOLE_POLICY, "Cache-Control": "no-cache"}
        return FileResponse(files[name], headers=headers)

    async def refuse(request: Request, error: Exception) -> Response:
        refusal = _refusal(error)
        service.worker.metrics.errors.labels(refusal.code).inc()
        return json_reply(refusal.reply())

    for kind in (RequestError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, refuse)

    routes = [route for route in api.routes if isinstance(route, APIRoute)]
    posts = {route.path: route.endpoint for route in routes if route.methods == {"POST"}}

    async def shortcut(scope: Scope, receive: Receive, send: Send) -> None:
        """Serve the busy routes directly, as FastAPI's layers cost more than an answer."""
        endpoint = scope.get("method") == "POST" and posts.get(scope["path"])
        if not endpoint:
            await app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            check_caller(http, request.headers)
            response = await endpoint(request)
        except (RequestError, ClientDisconnect) as error:
            response = await refuse(request, error)
        await response(scope, receive, send)

    return shortcut


def _api(service: Service) -> APIRouter:
    worker, settings = service.worker, service.worker.settings
    bodies = Bodies(settings.limits.body_bytes)

    answer = worker.parser.task.reply_shape

    async def guard(request: Request) -> None:
        check_caller(settings.http, request.headers)

    api = APIRouter(
        prefix="/v1",
        dependencies=[Depends(guard), Depends(HTTPBearer(auto_error=False))],
        responses={"4XX": {"model": schema.Failure}, 503: {"model": schema.Failure}},
    )

    @api.post(
        "/examples",
        response_model=schema.Receipt,
        openapi_extra=schema.body_of(
            schema.EventMessage, {"text": "Where is it?", "label": "delivery"}
        )
        | {"parameters": [_WAIT]},
    )
    async def learn(request: Request) -> Response:
        """Apply events. The reply comes once they are durable."""
        wait = request.query_params.get("wait", "").lower() in ("true", "1")
        async with bodies.read(request) as body:
            return json_reply(await service.learn(body, wait))

    @api.post(
        "/predict",
        response_model=answer | list[answer | schema.Failure],  # type: ignore[valid-type]
        openapi_extra=schema.body_of(schema.RequestMessage, {"text": "Is it on its way?"}),
    )
    async def predict(request: Request) -> Response:
        """Answer one request, or several in order."""
        async with bodies.read(request) as body:
            return json_reply(await service.predict(body))

    @api.get("/examples")
    async def example(example_id: str = Query(alias="id")) -> Response:
        """Give what is stored for an id."""
        found = await wrap_future(worker.read(lambda model: model.example(example_id)))
        if found is None:
            raise RequestError("not_found", "Nothing is stored for that id.")
        return json_reply(found)

    @api.get("/status")
    async def status() -> Response:
        """Give counts, the model's version, and whether all work is done."""
        return json_reply(await service.status())

    @api.get("/labels")
    async def labels() -> Response:
        """Give each label with its examples and live accuracy, the largest first."""
        return json_reply({"labels": await wrap_future(worker.read(lambda m: m.quality.labels()))})

    @api.get("/quality")
    async def quality() -> Response:
        """Give rolling accuracy and abstention over time, since the daemon started."""
        return json_reply({"points": await wrap_future(worker.read(lambda m: m.quality.history()))})

    @api.get("/review")
    async def review(
        limit: int = 20, kind: Literal["all", "unlabeled", "suspect"] = "all"
    ) -> Response:
        """Give unlabelled examples that are worth a label, and stored labels that look wrong."""
        return json_reply(await wrap_future(worker.review(limit, kind)))

    @api.get("/backup", response_class=Response, responses={200: {"content": _TAR}})
    async def backup() -> Response:
        """Give the state at one moment, as a tar file with checksums, for `everlearn restore`."""
        return BackupResponse(service.backup())

    return api


def _refusal(error: Exception) -> RequestError:
    if isinstance(error, RequestValidationError):
        causes = (f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
        return RequestError("invalid_input", " ".join(causes))
    if isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        return RequestError(code, f"{error.detail}. The routes are listed at /docs.")
    if isinstance(error, RequestError):
        return error
    return RequestError("invalid_input", "The connection closed before the reply.")
