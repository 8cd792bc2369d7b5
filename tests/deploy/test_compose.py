import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from everlearn.daemon.settings.loading import load_settings, setting_names, variable_of
from support.deploy import ROOT, needs, run

pytestmark = needs("docker-compose")


def configured(**variables):
    env = os.environ | {"EVERLEARN_HTTP__TOKEN": "secret"} | variables
    text = run("docker-compose", "config", "--format", "json", cwd=ROOT, env=env)
    return json.loads(text)["services"]


@pytest.fixture(scope="module")
def services():
    return configured()


def settings_of(services, monkeypatch):
    for name, value in services["everlearn"]["environment"].items():
        if value is not None:  # Docker leaves those out
            monkeypatch.setenv(name, value)
    return load_settings()


def mounts(service):
    """The files that a service sees, by its own path for them."""
    return {v["target"]: Path(v["source"]) for v in service["volumes"] if v["type"] == "bind"}


def test_every_port_is_on_loopback_and_every_mounted_file_exists(services):
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(path.is_file() for path in mounts(service).values())


def test_the_daemons_settings_load_and_name_the_brokers_listener(services, monkeypatch):
    settings = settings_of(services, monkeypatch)
    assert settings.http.token.get_secret_value() == "secret"
    (server,) = settings.kafka.bootstrap_servers
    assert f"://{server}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_settings_and_secrets_for_another_cluster_are_passed_on(monkeypatch):
    registry = {"URL": "https://registry.example.com", "TOKEN": "t0ken"}
    variables = {f"EVERLEARN_KAFKA__SCHEMA_REGISTRY_{k}": v for k, v in registry.items()}
    services = configured(KAFKA_SERVERS="kafka.example.com:9093", **variables)
    assert services["everlearn"]["environment"].keys() <= set(map(variable_of, setting_names()))
    kafka = settings_of(services, monkeypatch).kafka
    assert kafka.bootstrap_servers == ["kafka.example.com:9093"]
    assert kafka.schema_registry_token.get_secret_value() == "t0ken"


@needs("promtool")
def test_prometheus_accepts_its_files(services, tmp_path):
    for target, source in mounts(services["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).name)
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")


def test_grafana_looks_where_the_dashboard_is(services):
    files = mounts(services["grafana"])
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert files[home] == ROOT / "helm/files/dashboard.json"
    provisioned = files["/etc/grafana/provisioning/dashboards/everlearn.yaml"]
    (provider,) = yaml.safe_load(provisioned.read_text())["providers"]
    assert Path(home).parent == Path(provider["options"]["path"])
