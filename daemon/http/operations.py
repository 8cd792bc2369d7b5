"""The probes and the metrics, which replicas and encode workers both serve."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from ..errors import RequestError
from ..settings import HttpSettings
from .guard import check_host
from .replies import json_reply

Check = Callable[[], str | None]  # what is wrong


def operations(
    unhealthy: Check, unready: Check, registry: CollectorRegistry, guard: HttpSettings | None = None
) -> APIRouter:
    """Give `guard` where the metrics name users' labels."""
    routes = APIRouter()

    def probe(problem: str | None) -> Response:
        failure = problem and RequestError("unavailable", problem).reply()
        return json_reply(failure or {"status": "ok"})

    @routes.get("/healthz")
    async def healthz() -> Response:
        """Answer 200 while the daemon is alive and making progress."""
        return probe(unhealthy())

    @routes.get("/readyz")
    async def readyz() -> Response:
        """Answer 200 once the daemon has caught up with the examples topic."""
        return probe(unready())

    @routes.get("/metrics", response_class=Response)
    async def metrics(request: Request) -> Response:
        """Give the Prometheus metrics."""
        if guard:
            check_host(guard, request.headers)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes
