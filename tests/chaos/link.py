"""A TCP proxy on loopback that can lose replies, hold traffic back, or go down."""

import random
import select
import socket
import socketserver
import threading
from contextlib import suppress

TRICKLE = 1 / 16  # of its loss goes on all the time, so that replies are also lost while all else works


class Link(socketserver.ThreadingTCPServer):
    """Leads from a port of `HOST` to the same port of 127.0.0.1."""

    HOST = "127.0.0.3"  # Slurm's set-up gives loopback 127.0.0.2, and MinIO listens on all of its addresses
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, port, loss=0.4):
        """While it is lossy, `loss` is the share of the reads from the far end that break their connection."""
        super().__init__((self.HOST, port), None)
        self.is_lossy = self.is_down = False
        self.is_flowing = threading.Event()
        self.is_flowing.set()
        self.replies_lost = 0
        self._port, self._loss, self._random = port, loss, random.Random(port)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while not self.is_down:
                for source in select.select([near, far], [], [], 0.5)[0]:
                    data = source.recv(1 << 18)
                    self.is_flowing.wait()  # a request may then arrive long after its sender has asked elsewhere
                    if not data or self.is_down:
                        return
                    if source is far and self._random.random() < self._loss * (1 if self.is_lossy else TRICKLE):
                        self.replies_lost += 1
                        near.sendall(data[: self._random.choice([0, len(data) // 2])])
                        return
                    (far if source is near else near).sendall(data)
