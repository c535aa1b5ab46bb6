"""No answer can fill the application's memory."""

import gzip
import os
import tracemalloc
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from gemmtune.client import connection, unpacking
from gemmtune.client.connection import Connection, ServiceUnavailable
from gemmtune.model import Result
from tests.factories import make_result

MIB = 1 << 20
SPACES = gzip.compress(b" " * 16 * MIB)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, encoding, body = self.server.answer
        head = f"HTTP/1.0 {status} X\r\nContent-Encoding: {encoding}\r\n\r\n"
        with suppress(OSError):
            self.wfile.write(head.encode() + body)


@pytest.fixture
def answering(monkeypatch):
    """Gives a connection to a service with that answer. The limits are lowered, to keep the tests quick."""
    monkeypatch.setattr(unpacking, "ALWAYS_ALLOWED_BYTES", MIB)
    monkeypatch.setattr(connection, "MAX_LINE_BYTES", MIB)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        closing(Connection(f"127.0.0.1:{server.server_port}", None, 120)) as http,
    ):
        Thread(target=server.serve_forever, args=(0.01,)).start()

        def answer(body, encoding="gzip", status=200):
            server.answer = status, encoding, body
            return http

        yield answer
        server.shutdown()


@pytest.mark.parametrize("status", [200, 503])
def test_an_answer_that_swells_is_refused_before_it_is_unpacked(answering, status):
    tracemalloc.start()
    try:
        with pytest.raises(ServiceUnavailable, match=r"200 times its size|larger than 1 MiB"):
            answering(SPACES, status=status).send("GET", "/")
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()


def test_a_large_answer_that_packs_as_results_do_is_read_up_to_its_limit(answering):
    text = b"".join(os.urandom(20) + b" " * 1000 for _ in range(4000))
    http = answering(gzip.compress(text))

    assert http.send("GET", "/").content == text
    with pytest.raises(ServiceUnavailable, match="larger than 2 MiB"):
        http.send("GET", "/", max_bytes=2 * MIB)


@pytest.mark.parametrize(
    ("body", "encoding", "why"),
    [
        (SPACES, "gzip", "a line of over 1 MiB"),
        (b" " * 2 * MIB, "identity", "a line of over 1 MiB"),
        (gzip.compress(SPACES), "gzip, gzip", "not asked for"),
        (gzip.compress(b"") + b"more", "gzip", "after the end"),
    ],
    ids=["packed", "plain", "packed twice", "with a tail"],
)
def test_lines_are_bounded_too(answering, body, encoding, why):
    with pytest.raises(ServiceUnavailable, match=why):
        list(answering(body, encoding).lines(Result, "/"))


def test_lines_that_span_several_pieces_are_whole(answering):
    result = make_result(notes=("x" * 4000,) * 100)
    body = f"{result.model_dump_json()}\n".encode() * 3

    assert list(answering(body, "identity").lines(Result, "/")) == [result] * 3
