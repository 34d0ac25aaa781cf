"""The process group that PyTorch forms from a generation, and the means to get out of it when a member is lost."""

import ipaddress
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING, Any

from covey.core.extras import require
from covey.errors import Invalid

if TYPE_CHECKING:
    from covey.groups.member import Member

LOOPBACK = "127.0.0.1"
WATCH_INTERVAL = 0.25
LONGEST_CONNECTING = 15.0  # nothing interrupts PyTorch while it connects, so a death just then costs this long
_UNUSED_TAG = 2**31 - 1
_GLOO_FAILURE = re.compile(r"gloo/transport/|Gloo connectFullMesh|caused pair closure")


def is_failed_collective(error: BaseException) -> bool:
    """Whether PyTorch could not reach a peer. Gloo's errors have no class of their own, so they go by their text."""
    classes = {f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__}
    return "torch.distributed.DistError" in classes or (
        type(error) is RuntimeError and _GLOO_FAILURE.search(str(error)) is not None
    )


class Collectives:
    """`torch.distributed`'s default process group, for the life of one membership."""

    def __init__(
        self, member: "Member", backend: str, timeout: float | None, address: str | None, *, elastic: bool
    ) -> None:
        """Rank 0 serves PyTorch's store on a free port, and a gather tells the others."""
        self._torch = require("torch", "torch", "init_torch")
        dist = self._dist = self._torch.distributed
        if dist.is_initialized():
            raise Invalid("torch.distributed has a default process group already; leave the group that formed it first")
        _prepare_backend(self._torch, backend, member, timeout)
        import_module("covey.values.torch_kinds")  # now, rather than when all wait for the first `restore`

        if member.rank == 0:
            host = address or (LOOPBACK if member.local_size == member.size else _own_address())
            store = _serve_store(dist, host)
            member.gather((host, store.port), timeout)
        else:
            host, port = member.gather(None, timeout)[0]
        limit = {"timeout": timedelta(seconds=timeout)} if timeout else {}
        lasting = limit.get("timeout", dist.default_pg_timeout)
        if hurried := elastic and backend == "gloo":
            limit = {"timeout": min(lasting, timedelta(seconds=LONGEST_CONNECTING))}
        try:
            if member.rank != 0:
                store = dist.TCPStore(host, port, **limit)
            dist.init_process_group(backend, store=store, rank=member.rank, world_size=member.size, **limit)
        except RuntimeError as error:
            # Groups are named by this count, on which the next generation's newcomers must agree.
            dist.distributed_c10d._world.group_count = 0
            error.add_note(f"The members must reach one another directly, and rank 0 at {host} (see `address`).")
            raise
        if hurried:
            store.set_timeout(lasting)
            dist.distributed_c10d._set_pg_timeout(lasting)
        self._world = dist.group.WORLD
        self._closed = threading.Event()
        self._lock = threading.Lock()

    def watch(self, must_give_up: Callable[[], bool]) -> None:
        """Ask in the background, and sever for as long as the answer is yes.

        A collective fails by itself only in the neighbours of a dead process, and in nobody when a machine vanishes.
        """

        def keep_asking() -> None:
            while not self._closed.wait(WATCH_INTERVAL):
                if must_give_up():
                    self.sever()

        threading.Thread(target=keep_asking, name="covey-group", daemon=True).start()

    def sever(self) -> None:
        """Make every collective fail, here and in the peers that wait for this process.

        Destroying the group would not, since a model that refers to it keeps its connections open.
        """
        with self._lock:
            for group in list(self._dist.distributed_c10d._world.pg_map) if self._is_current() else []:
                if "gloo" in self._dist.get_backend(group):
                    with suppress(RuntimeError):  # Gloo has no abort, but closes all connections after a timeout
                        into = self._torch.empty(1, device="cpu")
                        group.recv_anysource([into], _UNUSED_TAG).wait(timedelta(milliseconds=1))

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            if self._is_current():
                self._dist.destroy_process_group()
            self._world = None  # PyTorch closes its sockets only once nothing refers to its group

    def _is_current(self) -> bool:
        return bool(self._dist.is_initialized() and self._dist.group.WORLD is self._world)


def _prepare_backend(torch: Any, backend: str, member: "Member", timeout: float | None) -> None:
    names = [part.rpartition(":")[2] for part in str(backend).lower().split(",")]  # as in "cpu:gloo,cuda:nccl"
    if not all(map(torch.distributed.is_backend_available, names)):
        raise Invalid(f"this build of PyTorch has no distributed backend {backend!r:.80}")
    if "nccl" in names:
        if not torch.cuda.is_available():
            raise Invalid(f"the backend {backend!r} needs a GPU, and PyTorch sees none here")
        # The remainder is for launchers that show each process only its own GPU.
        torch.cuda.set_device(device := member.local_rank % torch.cuda.device_count())
        own = getattr(torch.cuda.get_device_properties(device), "uuid", member.rank)  # PyTorch 2.4 has none
        ranks: dict[str, int] = {}
        for rank, gpu in enumerate(member.gather(str(own), timeout)):
            if (first := ranks.setdefault(gpu, rank)) != rank:
                raise Invalid(
                    f"NCCL needs a GPU for each member, and ranks {first} and {rank} have the same one; start fewer "
                    "members on their host, or use the backend 'gloo', which also takes tensors on a GPU"
                )


def _serve_store(dist: Any, host: str) -> Any:
    if host != LOOPBACK:
        return dist.TCPStore(host, 0, is_master=True, wait_for_workers=False)
    # The store has no authentication, and left to itself listens on every interface.
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    # Older PyTorch, 2.4 among them, takes a listener only without libuv.
    return dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach(), use_libuv=False
    )


def _own_address() -> str:
    """An address is better than a name, since a container's name means nothing outside it."""
    name = socket.gethostname()
    with suppress(OSError):
        if not ipaddress.ip_address(address := socket.gethostbyname(name)).is_loopback:
            return address
    return name
