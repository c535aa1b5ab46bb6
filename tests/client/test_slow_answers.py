"""Answers that trickle in, from a small server on loopback."""

import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from more_itertools import sliced

from gemmtune import Client
from gemmtune.client import pacing, sources
from gemmtune.client.api import Api
from gemmtune.client.connection import ServiceUnavailable
from tests.client.cpu import CPU, LAYER, tuned
from tests.support.waiting import eventually

LAG_S = 0.3
# What comes at once, before a byte every few milliseconds for ever.
BEGINNINGS = {
    "headers": b"HTTP/1.1 200 OK\r\nPadding: ",
    "body": b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n",
    "body after a burst": b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n" + b" " * 20_000_000,
    "chunk size": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;",
    "refusal": b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 99999999\r\n\r\n",
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # so that a connection is used again

    def do_GET(self):
        if beginning := self.server.beginning:
            with suppress(OSError):
                self.wfile.write(beginning)
                while not self.server.stopped:
                    self.wfile.write(b"a")
                    time.sleep(0.01)
            self.close_connection = True
            return
        body = json.dumps({"results": [each.model_dump(mode="json") for each in self.server.results]})
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.results, server.beginning, server.stopped = [tuned()], None, False
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.stopped = True
        server.shutdown()


@pytest.mark.parametrize("part", BEGINNINGS)
def test_an_answer_that_trickles_in_is_given_up(mock, part):
    with Api(mock.url, max_lag_s=LAG_S) as api:
        assert api.results.snapshot(CPU.id).size
        mock.beginning = BEGINNINGS[part]
        with pytest.raises(ServiceUnavailable, match="too slowly"):
            api.results.snapshot(CPU.id)


def test_a_client_reports_it_and_then_gets_the_quarantine(mock, monkeypatch):
    monkeypatch.setattr(sources, "MIN_LAG_S", LAG_S)
    with Client(mock.url, device="cpu", timeout_s=LAG_S, refresh_s=0.05) as client:
        eventually(lambda: client.solve(LAYER) and not client.stats().error)

        mock.beginning = BEGINNINGS["body"]
        eventually(lambda: "too slowly" in (client.stats().error or ""))
        assert client.solve(LAYER)

        mock.results, mock.beginning = [], None
        eventually(lambda: not client.solve(LAYER) and not client.stats().error)


class SlowLink:
    """A connection with a clock of its own, on which each read takes a second."""

    def __init__(self, answer, bytes_a_second):
        self.now_s, self.timeouts_s = 0.0, []
        self._pieces = sliced(answer, bytes_a_second)

    def write(self, buffer, timeout=None):
        pass

    def read(self, max_bytes, timeout=None):
        self.now_s += 1
        self.timeouts_s.append(timeout)
        return next(self._pieces, b"")


def test_a_large_answer_may_take_any_time_at_the_lowest_rate_and_with_a_slow_reader():
    answer = bytes(1000 * pacing.MIN_BYTES_PER_S)
    link = SlowLink(answer, pacing.MIN_BYTES_PER_S)
    paced = pacing.Paced(link, max_lag_s=5, clock=lambda: link.now_s)

    received = []
    while piece := paced.read(1 << 16, timeout=60):
        received.append(piece)
        link.now_s += 100
    paced.write(b"the next request")
    paced.read(1 << 16, timeout=60)

    assert b"".join(received) == answer
    assert link.timeouts_s == [60, *[5] * 1000, 60]
