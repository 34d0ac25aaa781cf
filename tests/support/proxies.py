"""Proxies on loopback, to put between clients and a test's server."""

import select
import socket
import socketserver
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager, suppress

from tests.support.services import free_port, require_service
from tests.support.waiting import eventually

# All else is left at its default, such as the limit of 1 MB on a request.
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    limit_req_zone $server_port zone=all:32k rate=10r/s;
    {site}
}}
"""
SITE = """
server {{
    listen 127.0.0.1:{port};
    {directives}
    location {prefix}/ {{ proxy_pass http://127.0.0.1:{upstream}/; }}
}}
"""


class CuttingProxy(socketserver.ThreadingTCPServer):
    """Delivers every request, but cuts the connection in place of every other reply to each route."""

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.cuts = Counter()
        self._upstream, self._replies, self._lock = upstream, Counter(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._upstream)) as server:
            route, is_answered = None, True
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is client and is_answered:
                    route, is_answered = data.split(b" ")[1].decode()[:40], False
                elif source is server and not is_answered:
                    is_answered = True
                    if self._cuts("/v1/blobs" if route.startswith("/v1/blobs/") else route):
                        return
                (server if source is client else client).sendall(data)

    def _cuts(self, route):
        with self._lock:
            self._replies[route] += 1
            cuts = route != "/healthz" and self._replies[route] % 2
            self.cuts[route] += cuts
            return cuts


@contextmanager
def nginx(folder, upstream, prefix="", directives=""):
    """Gives the URL of the server behind it."""
    port = free_port()
    with nginx_with(folder, SITE.format(port=port, prefix=prefix, directives=directives, upstream=upstream)):
        yield f"http://127.0.0.1:{port}{prefix}"


@contextmanager
def nginx_with(folder, site):
    program = require_service("nginx")
    folder.mkdir()
    (folder / "nginx.conf").write_text(NGINX.format(site=site))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            eventually(lambda: process.poll() is not None or (folder / "nginx.pid").exists())
            assert process.poll() is None, (folder / "error.log").read_text()
            yield
        finally:
            process.kill()
