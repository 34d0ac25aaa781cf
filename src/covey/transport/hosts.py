"""Keeps web pages on other sites from using a visitor's browser to reach the server."""

import ipaddress
import socket
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from covey.errors import Denied

# No outsider can register these, so none can point one at this machine.
_PRIVATE_ENDINGS = (".internal", ".local", ".svc")


class HostCheck:
    """Refuses a Host that an outsider's DNS may control, and an Origin other than the server's own."""

    def __init__(self, bound_to: str, allowed: Iterable[str] = ()) -> None:
        self._is_shared = not is_loopback(bound_to)
        self._allowed = {_name(host if "://" in host else f"//{host}") for host in allowed} - {""}
        self._own = {"localhost", bound_to.lower(), socket.gethostname().lower(), *self._allowed}
        if self._is_shared:
            self._own.add(socket.getfqdn().lower())
        self._is_own = lru_cache(maxsize=64)(self._decide)

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        host = headers.get(b"host", b"").decode("latin-1")
        if not self._is_own(host):
            raise Denied(f"this server does not answer to the name {host!r:.100}; start it with --allow-host for that")
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1")
            if origin not in (f"http://{host}", f"https://{host}") and _name(origin) not in self._allowed:
                raise Denied(f"pages from {origin!r:.100} may not call this server unless --allow-host names them")

    def _decide(self, host: str) -> bool:
        name = _name(f"//{host}")
        if name in self._own or _address(name) is not None:
            return True
        return self._is_shared and name != "" and ("." not in name or name.endswith(_PRIVATE_ENDINGS))


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _name(url: str) -> str:
    try:
        return "" if "@" in url else urlsplit(url).hostname or ""
    except ValueError:
        return ""
