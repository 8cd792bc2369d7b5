import socket
from contextlib import suppress

from support.daemon import VECTORS
from support.data import clusters


def test_endless_headers_are_cut_off_and_a_body_in_pieces_is_still_bounded(make_daemon):
    daemon = make_daemon(**VECTORS, limits__body_bytes=200_000).start()
    url, sent = daemon.http.base_url, 0
    with socket.create_connection((url.host, url.port), 30) as peer, suppress(ConnectionError):
        peer.sendall(b"POST /v1/predict HTTP/1.1\r\nCookie: ")
        while sent < 2**26:
            sent += peer.send(b"x" * 2**16)
    assert sent < 2**26

    assert daemon.http.post("/v1/predict", content=iter([b" " * 70_000] * 3)).status_code == 413
    assert daemon.client.learn(clusters(600))["accepted"] == 600  # longer than headers may be
