"""The routes under /v1. With named models, each is also under /v1/models/NAME."""

import operator
from asyncio import wrap_future
from functools import reduce
from typing import Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer

from ..errors import RequestError, invalid
from ..protocol import schema
from ..runtime.handle import ModelHandle
from .bodies import Bodies
from .download import BackupResponse
from .guard import Guard
from .replies import json_reply
from .service import Service

_TAR = {BackupResponse.media_type: {"schema": {"type": "string", "format": "binary"}}}
_WAIT = {
    "name": "wait",
    "in": "query",
    "description": "With Kafka, also wait until this daemon has applied the events.",
    "schema": {"type": "boolean"},
}


def name_of(request: Request) -> str:
    return str(request.path_params.get("model", ""))


def model_routes(service: Service, guard: Guard, bodies: Bodies, by_name: bool) -> APIRouter:
    worker = service.worker
    shapes = (model.parser.task.reply_shape for model in worker.models.values())
    is_shared = bool(worker.router) and not by_name
    answer: Any = schema.SharedReply if is_shared else reduce(operator.or_, shapes)

    async def check(request: Request) -> None:
        guard.check(request.headers, name_of(request))

    async def named(model: str) -> None:
        """Declare the path's parameter."""

    def model_of(request: Request) -> ModelHandle:
        if is_shared:
            route = request.url.path.removeprefix("/v1/")
            raise invalid(f"Name a model: /v1/models/NAME/{route}, or --model-name NAME.")
        model = worker.models[name_of(request)]
        if refusal := model.refusal():
            raise refusal
        return model

    checks = [check, HTTPBearer(auto_error=False), *[named] * by_name]
    api = APIRouter(
        prefix="/v1/models/{model}" if by_name else "/v1",
        dependencies=[Depends(each) for each in checks],
        responses={"4XX": {"model": schema.Failure}, 503: {"model": schema.Failure}},
    )

    @api.post(
        "/examples",
        response_model=schema.SharedReceipt if is_shared else schema.Receipt,
        openapi_extra=schema.body_of(
            schema.EventMessage, {"text": "Where is it?", "label": "delivery"}
        )
        | {"parameters": [_WAIT]},
    )
    async def learn(request: Request) -> Response:
        """Apply events. The reply comes once they are durable."""
        wait = request.query_params.get("wait", "").lower() in ("true", "1")
        target = service.targets[name_of(request)]
        async with bodies.read(request, target.settings.limits.body_bytes) as body:
            return json_reply(await target.learn(body, wait))

    @api.post(
        "/predict",
        response_model=answer | list[answer | schema.Failure],  # type: ignore[valid-type]
        openapi_extra=schema.body_of(schema.RequestMessage, {"text": "Is it on its way?"}),
    )
    async def predict(request: Request) -> Response:
        """Answer one request, or several in order."""
        target = service.targets[name_of(request)]
        async with bodies.read(request, target.settings.limits.body_bytes) as body:
            return json_reply(await target.predict(body))

    @api.get("/examples")
    async def example(request: Request, example_id: str = Query(alias="id")) -> Response:
        """Give what is stored for an id."""
        found = await wrap_future(model_of(request).read(lambda model: model.example(example_id)))
        if found is None:
            raise RequestError("not_found", "Nothing is stored for that id.")
        return json_reply(found)

    @api.get("/status")
    async def status(request: Request) -> Response:
        """Give counts, the model's version, and whether all work is done."""
        return json_reply(await service.status(name_of(request)))

    @api.get("/labels")
    async def labels(request: Request) -> Response:
        """Give each label with its examples and live accuracy, the largest first."""
        return json_reply(
            {"labels": await wrap_future(model_of(request).read(lambda m: m.quality.labels()))}
        )

    @api.get("/quality")
    async def quality(request: Request) -> Response:
        """Give rolling accuracy and abstention over time, since the daemon started."""
        return json_reply(
            {"points": await wrap_future(model_of(request).read(lambda m: m.quality.history()))}
        )

    @api.get("/review")
    async def review(
        request: Request, limit: int = 20, kind: Literal["all", "unlabeled", "suspect"] = "all"
    ) -> Response:
        """Give unlabelled examples that are worth a label, and stored labels that look wrong."""
        return json_reply(await wrap_future(model_of(request).review(limit, kind)))

    @api.get("/backup", response_class=Response, responses={200: {"content": _TAR}})
    async def backup(request: Request) -> Response:
        """Give the state at one moment, as a tar file with checksums, for `everlearn restore`."""
        return BackupResponse(service.backup(name_of(request)))

    return api
