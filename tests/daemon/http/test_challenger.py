import asyncio

from everlearn.daemon import AsyncClient
from support.daemon import VECTORS, run_cli
from support.data import clusters


def test_the_routes_refuse_bad_bodies_stale_callers_and_a_tenants_own_model(make_daemon):
    tenant = {"Authorization": "Bearer theirs"}
    daemon = make_daemon(**VECTORS, http__token="own", models__acme__http__token="theirs").start()
    http, route = daemon.http, "/v1/models/acme/challenger"
    daemon.client.learn(clusters(40))
    assert http.get(route).status_code == http.post(f"{route}/promote").status_code == 404
    for body in (b"{", b"[]", b'{"finetune": "yes"}', b'{"model": "x"}', b'{"settings": 1}'):
        assert http.post(route, content=body).json()["error"]["code"] == "invalid_input"
    for settings in ({"encoder": {"model": "x"}}, {"learner.model": "x"}):
        assert http.post(route, json={"settings": settings}, headers=tenant).status_code == 401

    started = http.post(route, json={"settings": {"learner": {"kind": "knn"}}}, headers=tenant)
    daemon.client.settle()
    seen = {"id": started.json()["id"]}
    assert http.post(f"{route}/promote", params=seen).json()["serving"]["learner"] == "knn"
    assert http.post(f"{route}/promote", params=seen).status_code == 409
    assert http.delete(route, params=seen).status_code == 409
    assert (daemon.metric("info", learner="knn"), daemon.metric("info")) == (1, 1)


def test_the_async_client_and_the_commands(make_daemon, tmp_path):
    daemon = make_daemon(**VECTORS).start()
    daemon.client.learn(clusters(40))

    async def round_trip():
        async with AsyncClient(daemon.url) as client:
            await client.start_challenger({"learner.kind": "knn"})
            await client.settle()
            await client.promote()
            return (await client.drop_challenger())["learner"], await client.challenger()

    assert asyncio.run(round_trip()) == ("ridge", None)
    assert run_cli("challenger", "status", url=daemon.url).stdout == "There is no challenger.\n"
    refused = run_cli("finetune", tmp_path / "tuned", url=daemon.url)
    assert (refused.returncode, "cannot be fine-tuned" in refused.stderr) == (1, True)
