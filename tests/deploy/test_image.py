"""Builds the CPU image with buildah, as root, and runs it. docs/deploy.md gives the command."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from everlearn.bench.apache_kafka import free_port
from everlearn.daemon import Client
from support.deploy import ROOT, needs, run
from support.models import MINILM
from support.waiting import wait_for

# The build takes these from the caller, and sees the files that they name.
PASSED_ON = ("PIP_INDEX_URL", "TORCH_INDEX", "HF_ENDPOINT", "HF_HUB_DISABLE_XET")
PATHS = ("PIP_FIND_LINKS", "PIP_CERT", "SSL_CERT_FILE")
# vfs works anywhere. overlay is much quicker, and lets the builds share their layers.
DRIVER = os.environ.get("STORAGE_DRIVER", "vfs")


def pins(path):
    return dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / path).read_text(), re.MULTILINE))


def test_the_cpu_pins_are_the_tested_versions():
    tested = pins("constraints.txt")
    assert pins("docker/requirements-cpu.txt") == {
        "faiss-cpu": tested["faiss-cpu"],
        "torch": tested["torch"] + "+cpu",
    }


class Buildah:
    def __init__(self, folder):
        storage = ["--root", folder / "root", "--runroot", folder / "run"]
        self.command = ["buildah", *storage, "--storage-driver", DRIVER]

    def __call__(self, *arguments):
        return run(*self.command, *arguments).strip()

    def inside(self, container, *options):
        return [*self.command, "run", "--isolation", "chroot", *options, container, "--"]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    folder = tmp_path_factory.mktemp("buildah")
    buildah = Buildah(folder)
    container = buildah("from", "scratch")
    packages = "--include=python3,python3-venv,ca-certificates"
    run("debootstrap", "--variant=minbase", packages, "bookworm", buildah("mount", container))
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
    buildah("commit", "--rm", container, "base")
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")


def build(buildah, models):
    """Returns a container of the default target, and the image's configuration."""
    options = ["--build-arg", "BASE=localhost/base", "--build-arg", f"MODELS={models}"]
    for name in {*PASSED_ON, *PATHS} & os.environ.keys():
        value = os.environ[name]
        if name in PATHS and Path(value).exists():
            options += ["--volume", f"{value}:/mnt/{name}:ro"]
            value = f"/mnt/{name}"
        options += ["--build-arg", f"{name}={value}"]
    flags = ["--isolation", "chroot", "--pull-never", "--format", "docker"]
    flags.append(f"--layers={DRIVER != 'vfs'}")
    buildah("bud", *flags, *options, "--tag", "everlearn", ROOT)
    config = json.loads(buildah("inspect", "--type", "image", "everlearn"))["Docker"]["config"]
    return buildah("from", "--pull-never", "everlearn"), config


@pytest.mark.benchmark
@needs("buildah", "debootstrap")
@pytest.mark.parametrize("models", ["", MINILM], ids=["plain", "baked"])
def test_the_cpu_image_answers_as_its_own_user(buildah, models, capfd):
    container, config = build(buildah, models)
    root = Path(buildah("mount", container))
    installed = {path.name.split("-")[0] for path in root.glob("opt/**/*.dist-info")}
    assert "faiss_cpu" in installed
    assert not [name for name in installed if re.search("nvidia|cuda|triton|gpu", name)]
    assert not list(root.glob("opt/**/libcu*.so*")) + list(root.glob("opt/**/lib*cuda*.so*"))
    megabytes = run("du", "-sm", root).split()[0]
    with capfd.disabled():
        print(f"{megabytes} MiB unpacked, with MODELS={models!r}")

    port = free_port()
    options = ["--env", "EVERLEARN_HTTP__TOKEN=secret"]
    options += ["--env", "EVERLEARN_HTTP__HOST=127.0.0.1", "--env", f"EVERLEARN_HTTP__PORT={port}"]
    if not models:
        for name in {"HF_ENDPOINT", "HF_HUB_DISABLE_XET"} & os.environ.keys():
            options += ["--env", f"{name}={os.environ[name]}"]
        if authorities := os.environ.get("SSL_CERT_FILE"):
            options += ["--volume", f"{authorities}:/mnt/ca:ro", "--env", "SSL_CERT_FILE=/mnt/ca"]
    inside = buildah.inside(container, *options)
    check = [*inside, *config["Healthcheck"]["Test"][1:]]
    assert "does not answer" in subprocess.run(check, capture_output=True, text=True).stderr

    url = f"http://127.0.0.1:{port}"
    command = [*inside, *config["Entrypoint"], *config["Cmd"]]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def ready():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/readyz").is_success

    try:
        wait_for(ready, 600, "the container to be ready")
        run(*check)
        client = Client(url, "secret")
        client.learn({"id": "t1", "text": "I want my money back", "label": "refund"})
        client.learn({"id": "t2", "text": "Where is my parcel?", "label": "delivery"})
        client.learn({"id": "t3", "text": "I am Ada", "label": "other"})
        client.learn({"op": "forget", "id": "t3"})
        wait_for(lambda: client.status()["idle"], what="the scrub")
        assert client.predict("The courier never came")["label"] == "delivery"
    finally:
        if process.poll() is None:
            os.kill(innermost(process.pid), signal.SIGTERM)
        status = process.wait(120)
    assert status == 0
    assert "Permission denied" not in capfd.readouterr().err
    assert run(*inside, "stat", "-c", "%u", "/data/state/ledger.sqlite") == "10001\n"
    assert bool(run(*inside, "find", "/data", "-name", "model.safetensors")) == (not models)


def innermost(pid):
    """The container's own process: buildah would answer a signal by killing it."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    is_buildah = b"buildah" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[0]
    return innermost(children[0]) if is_buildah and children else pid
