import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from everlearn.bench.datasets import load
from everlearn.bench.datasets.download import Remote
from everlearn.bench.datasets.public import PUBLIC
from everlearn.bench.errors import DataError

CONTENT = json.dumps({"train": [["hi", "greeting"]], "test": [["bye", "goodbye"]]}).encode()


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        moved = self.path.startswith("/old/")
        self.server.downloads += not moved
        self.send_response(302 if moved else self.server.status)
        self.send_header("Location", "/data_full.json")
        self.send_header("Content-Length", 0 if moved else len(CONTENT))
        self.end_headers()
        self.wfile.write(b"" if moved else self.server.content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Stands in for the publisher of clinc150, behind a redirect."""
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.content, server.status, server.downloads = CONTENT, 200, 0
        url = f"http://127.0.0.1:{server.server_port}/old/data_full.json"
        files = [Remote(url, hashlib.sha256(CONTENT).hexdigest())]
        monkeypatch.setitem(PUBLIC, "clinc150", PUBLIC["clinc150"]._replace(files=files))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "cache/everlearn/data/clinc150"


def test_a_set_is_downloaded_once(server):
    assert [load("clinc150").test.labels for _ in range(2)] == [["goodbye"]] * 2
    assert server.downloads == 1


def test_a_damaged_copy_is_downloaded_again(server, cached):
    load("clinc150")
    (cached / "data_full.json").write_bytes(CONTENT.replace(b"hi", b"ho"))
    assert load("clinc150").train.inputs == ["hi"]


@pytest.mark.parametrize(
    ("status", "content", "message"),
    [
        (200, CONTENT.replace(b"hi", b"ho"), "checksum"),
        (200, CONTENT[:10], "cannot be downloaded"),
        (404, CONTENT, "answered 404"),
    ],
)
def test_a_failed_download_leaves_nothing_and_gives_the_remedy(
    server, cached, status, content, message
):
    server.status, server.content = status, content
    with pytest.raises(DataError, match=f"{message}.*EVERLEARN_DATA_DIR/clinc150/"):
        load("clinc150")
    assert list(cached.iterdir()) == []
