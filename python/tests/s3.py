"""A real S3 server on loopback, behind a proxy that counts requests and spoils chosen ones."""

import contextlib
import http.client
import http.server
import math
import os
import shutil
import socket
import struct
import subprocess
import threading
import time
import uuid
from typing import NamedTuple

import pytest

from launch import lacking
from support import require

ACCESS_KEY, SECRET_KEY = "tensorwire-access", "tensorwire-secret"


class Request(NamedTuple):
    method: str
    path: str
    range: str | None


class Proxy(http.server.ThreadingHTTPServer):
    """`fault` is given each request. It may return a status to answer with, or one of:

    - "reset": the request is dropped
    - "abort": it is dropped with a TCP reset
    - "stall": it is never answered
    - "cut": half of the reply's body is sent
    - "lost": it is carried out, and the reply is dropped
    - "whole": its range is ignored

    It takes a request's body at no more than `bytes_a_second`.
    """

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.closing = upstream, threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.requests, self.sizes, self.fault = [], [], lambda request: None
        self.bytes_a_second = math.inf

    def handle_error(self, request, client_address):
        """Clients hang up when they like."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        proxy, request = self.server, Request(self.command, self.path, self.headers["Range"])
        body = self.read_body()
        proxy.requests.append(request)
        fault = proxy.fault(request)
        self.close_connection = fault in ("reset", "abort", "stall", "cut", "lost")
        if fault == "abort":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return self.connection.close()
        if fault in ("reset", "stall"):
            return proxy.closing.wait(60 if fault == "stall" else 0)
        if isinstance(fault, int):
            return self.reply(fault, [("Content-Length", 0)], b"")
        if fault == "whole":
            del self.headers["Range"]
        with contextlib.closing(http.client.HTTPConnection(proxy.upstream, timeout=60)) as server:
            server.request(self.command, self.path, body, dict(self.headers))
            reply = server.getresponse()
            data = reply.read()
        proxy.sizes.append(len(data))
        headers = [it for it in reply.getheaders() if it[0].lower() != "transfer-encoding"]
        if reply.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(data)))
        if fault != "lost":
            self.reply(reply.status, headers, data[: len(data) // 2] if fault == "cut" else data)

    def read_body(self):
        length, rate = int(self.headers.get("Content-Length", 0)), self.server.bytes_a_second
        if rate == math.inf:
            return self.rfile.read(length)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        body = bytearray()
        while piece := self.rfile.read(min(length - len(body), 1 << 16)):
            body += piece
            time.sleep(len(piece) / rate)
        return body

    def reply(self, status, headers, data):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


def client_of(endpoint):
    keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
    config = require("botocore.config").Config(signature_version="s3v4", proxies={})
    return require("boto3").client("s3", "us-east-1", endpoint_url=endpoint, config=config, **keys)


@contextlib.contextmanager
def serving(folder):
    """Runs MinIO, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    variables = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
    command = [shutil.which("minio"), "server", "--quiet", "--address", address, f"{folder}/data"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(address):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            yield address
        finally:
            server.kill()


def _is_ready(address):
    with (
        contextlib.suppress(OSError),
        contextlib.closing(http.client.HTTPConnection(address)) as it,
    ):
        it.request("GET", "/minio/health/cluster")
        return it.getresponse().status == 200
    return False


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("minio"):
        lacking("an S3 server: conda-forge's minio-server")
    with serving(tmp_path_factory.mktemp("s3")) as address:
        yield address


class Bucket:
    """A new bucket. `client` goes straight to the server, and tensorwire through `proxy`."""

    def __init__(self, address):
        self.name, self.proxy = f"b{uuid.uuid4().hex}", Proxy(address)
        self.client, self.url = client_of(f"http://{address}"), f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def sizes(self):
        """Each object's length, by key."""
        listed = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return {it["Key"]: it["Size"] for it in listed}

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def uploads(self, key):
        """The uploads to `key` that are neither completed nor aborted."""
        return self.client.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """Also gives this process and its children the endpoint and the keys."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    made = Bucket(s3_server)
    monkeypatch.setenv("AWS_ENDPOINT_URL", made.proxy.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    threading.Thread(target=made.proxy.serve_forever, args=(0.01,), daemon=True).start()
    yield made
    made.proxy.closing.set()
    made.proxy.shutdown()
    made.proxy.server_close()
