"""Real servers for the tests, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wait_until


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, port, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port), 90)
            assert process.poll() is None, f"{command[0]} did not start"
            yield process
        finally:
            process.kill()


@contextmanager
def s3_server(folder):
    """SeaweedFS if `weed` is on the path, and otherwise moto."""
    import s3fs

    port, *others = free_ports(8)
    if weed := shutil.which("weed"):
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0", f"-s3.port={port}"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=50", "-master.peers=none"]
        command += [
            f"-{name}={n}" for name, n in zip([*names, "s3.port.grpc"], others, strict=True)
        ]
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    options = {"key": "test", "secret": "test", "endpoint_url": f"http://127.0.0.1:{port}"}
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}

    def takes_objects():
        with suppress(OSError):
            system = s3fs.S3FileSystem(**options)
            system.makedirs("data", exist_ok=True)
            system.pipe("data/ready", b"yes")
            return True

    with serving(command, port, cwd=folder, env=os.environ | keys):
        wait_until(takes_objects, 60)
        yield options


@contextmanager
def ftp_server(folder):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "pyftpdlib", "-i", "127.0.0.1", "-p", str(port)]
    with serving([*command, "-u", "me", "-P", "madeup123"], port, cwd=folder):
        yield f"ftp://me:madeup123@127.0.0.1:{port}"


@contextmanager
def json_api(answer):
    """Serves `answer(path, body)`, which gives a status, a value and any headers. Yields a URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, value, *headers = answer(self.path, sent and json.loads(sent))
            body = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Type", "application/json")
            for header in dict(*headers).items():
                self.send_header(*header)
            with suppress(ConnectionError):  # the caller may have been killed
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
