"""The plain-text port: metrics, and health for probes that speak no TLS. It serves nothing else."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_LATEST, generate_latest

from tileloom.wire.access import split_address
from tileloom.wire.errors import Unavailable


@dataclass
class Probes:
    live: bool = True
    ready: bool = False


@contextmanager
def plain_port(address: str, registry: CollectorRegistry, probes: Probes) -> Iterator[str]:
    """Serve /metrics, /livez and /readyz within the block. Gives the address, with the real port in place of 0."""
    host, port = split_address(address)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, kind = self.path.partition("?")[0], "text/plain"
            if path == "/metrics":
                status, body, kind = 200, generate_latest(registry), CONTENT_TYPE_LATEST
            elif path in ("/livez", "/readyz"):
                passes = probes.live and (probes.ready or path == "/livez")
                status, body = (200, b"ok\n") if passes else (503, b"unavailable\n")
            else:
                status, body = 404, b"not found\n"
            self.send_response_only(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise Unavailable(f"cannot serve metrics on {address}: {error.strerror}; see --metrics-listen") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            yield f"{address.rpartition(':')[0]}:{server.server_address[1]}"
        finally:
            server.shutdown()
