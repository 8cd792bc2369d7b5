"""Runs the command of the chart's init container against a real peer."""

import socket
import subprocess
from pathlib import Path

from support.daemon import EVERLEARN, VECTORS, environment
from support.data import clusters
from support.deploy import needs, render


@needs("helm")
def test_a_new_replica_starts_from_a_peer_and_only_the_first_without_one(
    make_daemon, make_engine, tmp_path
):
    peer = make_daemon(**VECTORS, http__token="secret").launch()
    pod = render("scaled")["StatefulSet", "everlearn"]["spec"]["template"]["spec"]
    *command, url = pod["initContainers"][0]["command"]
    assert url == "http://everlearn:8080"

    def starts(name, url, folder):
        env = environment(kafka__replica=name, state_dir=folder, http__token="secret")
        env["PATH"] = f"{Path(EVERLEARN).parent}:{env['PATH']}"
        return subprocess.run([*command, url], env=env).returncode == 0

    with socket.socket() as closed:  # refuses, as a Service with no ready pod does
        closed.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert starts("everlearn-0", nobody, tmp_path / "first")
        assert not starts("everlearn-10", nobody, tmp_path / "new")

        peer.attach().client.learn(clusters(20))
        (tmp_path / "file").touch()
        assert not starts("everlearn-0", peer.url, tmp_path / "file/unwritable")
        assert starts("everlearn-10", peer.url, tmp_path / "new")
        assert starts("everlearn-10", nobody, tmp_path / "new")
    assert make_engine("new").status()["examples"]["labeled"] == 20
