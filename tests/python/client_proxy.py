"""The client behind a proxy that misbehaves, on a cluster with `books/`. `python_client.rs` starts it."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shufflebox import Client, Unreachable

COORDINATOR = os.environ["SHUFFLEBOX_URL"].removeprefix("http://")


class Request(BaseHTTPRequestHandler):
    """A request to a test's server. If nothing is written, the connection closes with no answer."""

    def forward(self, path: str) -> bytes:
        """The coordinator's answer, as it is to be written."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(HTTPConnection(COORDINATOR)) as connection:
            connection.request(self.command, path, body, dict(self.headers))
            response = connection.getresponse()
            headers = "".join(f"{name}: {value}\r\n" for name, value in response.getheaders())
            return f"HTTP/1.0 {response.status} {response.reason}\r\n{headers}\r\n".encode() + response.read()


@contextmanager
def server(handle: Callable[[Request], object]) -> Iterator[str]:
    """Serves on loopback, and gives the URL."""
    methods = {f"do_{method}": handle for method in ("GET", "POST", "PUT", "DELETE")}
    with ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Request,), methods)) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}"
        finally:
            listening.shutdown()


@pytest.mark.parametrize("upload_is_forgotten", [False, True])
def test_a_lost_answer_makes_one_job(upload_is_forgotten: bool) -> None:
    """A submission is a chunked upload. If a restart has forgotten that, the whole of it is sent again."""
    lost: list[tuple[str, bytes]] = []
    submissions = []

    def lose_first_acceptance(request: Request) -> None:
        path = request.path
        if (request.command, path) == ("POST", "/v1/jobs"):
            submissions.append(request.headers["Idempotency-Key"])
        if upload_is_forgotten and lost and path == lost[0][0]:
            path = re.sub(r"(?<=uploads/)\w+", lambda id: "0" * len(id[0]), path)
        answer = request.forward(path)
        if answer.startswith(b"HTTP/1.0 201") and not lost:
            lost.append((path, answer))
        else:
            request.wfile.write(answer)

    jobs_before = len(Client().jobs())
    with server(lose_first_acceptance) as url:
        job = Client(url).submit("jobs/wordcount.wasm", input="books", output=f"out-{upload_is_forgotten}")
        assert job.wait().state == "succeeded"
    assert job.id.encode() in lost[0][1]
    assert submissions == submissions[:1] * (2 if upload_is_forgotten else 1)
    assert len(Client().jobs()) == jobs_before + 1


def test_a_redirect_is_not_followed() -> None:
    reached: list[Request] = []

    def redirect(request: Request) -> None:
        request.send_response(307)
        request.send_header("Location", elsewhere + request.path)
        request.end_headers()

    with server(lambda request: reached.append(request)) as elsewhere, server(redirect) as url:
        client = Client(url, reconnect_for=0)
        for call in (client.jobs, lambda: client.submit("jobs/wordcount.wasm", input="books", output="out")):
            with pytest.raises(Unreachable, match="307"):
                call()
    assert not reached
