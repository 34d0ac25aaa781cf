"""The faults, and the seeded plan that says which strikes what, when and for how long."""

import random
import signal
import tempfile
import time
from contextlib import suppress
from subprocess import TimeoutExpired
from typing import NamedTuple

import psutil

from tests.chaos import records
from tests.chaos.sites import LEASE

STOP_SECONDS = 60
DISASTERS_EVERY = 100  # faults


def kill(member, seconds):
    member.kill()
    time.sleep(seconds / 3)
    member.start()


def restart(member, seconds):
    """Ctrl-C for a client, and what a service manager would send for the others."""
    member.process.send_signal(member.stop_signal)
    with suppress(TimeoutExpired):  # Python drops an interrupt that arrives during its start, or in a finalizer
        member.process.wait(STOP_SECONDS / 6)
    member.process.send_signal(member.stop_signal)
    member.await_end(STOP_SECONDS, member.stop_signal.name)
    member.start()


def pause(member, seconds):
    member.signal_family(signal.SIGSTOP)
    time.sleep(seconds * 1.5)
    member.signal_family(signal.SIGCONT)


def crash(supervisor, seconds):
    """Kills a shard that has `--restart`. Only its supervisor may bring it back."""
    deadline, killed = time.monotonic() + STOP_SECONDS, supervisor.children()
    for process in killed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    while not set(supervisor.children()) - set(killed) and supervisor.process.poll() is None:
        if time.monotonic() > deadline:
            supervisor.problems.append(f"stuck: {supervisor.name} was not restarted: {supervisor.last_words()}")
            return
        time.sleep(0.1)


def lose_replies(link, seconds):
    link.is_lossy = True
    time.sleep(seconds)
    link.is_lossy = False


def cut(link, seconds):
    link.is_down = True
    time.sleep(seconds)
    link.is_down = False


def stall(link, seconds):
    link.is_flowing.clear()
    time.sleep(seconds)
    link.is_flowing.set()


def fill(disk, seconds):
    until = time.monotonic() + seconds
    with tempfile.TemporaryFile(dir=disk.path) as filler:  # it has no name, so a power cut cannot bring it back
        while time.monotonic() < until:
            disk.fill(filler)
            time.sleep(0.1)


def cancel(slurm, seconds):
    for job in slurm.jobs()[:1]:
        slurm.cancel(job)


def outage(slurm, seconds):
    with slurm.outage():
        time.sleep(seconds)
    slurm.box.await_success("squeue")


def power_cut(site, seconds):
    """All on the workspace's machine ends at once, and its disk keeps only what had been synced."""
    members = [site.members[name] for name in site.machine()]
    for member in members:
        member.signal_family(signal.SIGSTOP)
    for member in members:
        member.signal_family(signal.SIGKILL)
        member.process.wait()
    site.kill_jobs()
    site.drive.lose_power()
    for member in members:
        member.start()


def restore(site, seconds):
    """Takes a backup, lets work go on, and puts the backup in the workspace's place. Workers are not told."""
    began = site.back_up()
    time.sleep(seconds)
    records.intend(records.RESTORES, "restoring")
    members = [member for member in site.members.values() if member.name.startswith(("server-", "shard-"))]
    for member in members:
        member.kill()
    site.restore()
    records.note(records.RESTORES, "restored", since=began)
    for member in members:
        member.start()


class Fault(NamedTuple):
    action: object
    target: str | None  # or else the whole site
    seconds: float
    gap: float  # until the next one

    def victims(self, site):
        """The names of those that no other fault may strike meanwhile."""
        if self.target:
            return [self.target]
        names = [*site.disks, *(site.machine() if self.action is power_cut else site.services())]
        # A fault on a shard ends only once the servers are back, and nobody starts one that is being waited for here.
        return sorted(names, key=lambda name: not name.startswith("shard-"))

    def strike(self, site):
        for name in site.members.keys() & self.victims(site):
            site.members[name].revive_now()
        self.action({None: site, **site.members, **site.links, **site.disks, **site.engines}[self.target], self.seconds)


def plan(site, seed, count, pace):
    """Dealt from shuffled decks, so that a long campaign does everything to everything equally often."""
    deck = [(action, name) for name in site.members for action in (kill, pause, restart)]
    deck += [(pause, name) for name, member in site.members.items() if member.stop_signal == signal.SIGINT]
    deck += [(crash, name) for name in site.supervisors for _ in range(3)]
    deck += [(action, name) for name in site.links for action in (lose_replies, lose_replies, cut, stall)]
    deck += [(action, name) for name in site.engines for action in (cancel, cancel, outage)]
    deck += [(fill, name) for name in site.disks for _ in range(6 // len(site.disks))]
    disasters = [restore, power_cut] if site.drive.can_lose_power else [restore]
    chance, dealt = random.Random(seed), []
    while len(dealt) < count:
        dealt += chance.sample(deck, len(deck))
    for start in range(0, count, DISASTERS_EVERY):
        places = range(count)[start : start + DISASTERS_EVERY]
        for action, place in zip(disasters, chance.sample(places, len(places)), strict=False):
            dealt[place] = action, None
    return [Fault(*card, chance.uniform(0.1, 1.5) * LEASE, chance.uniform(0, 2 / pace)) for card in dealt[:count]]
