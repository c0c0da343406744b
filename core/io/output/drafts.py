"""An output while it is being written, where other jobs on other machines may want the same name.

All the jobs that want the name `a.root` share one hidden folder beside it, which the last of them removes:

    .a.root.HASH.partial/
        JOB/JOB.partial     the draft of each job
        turn/JOB.partial    the finished draft of the one job that may publish now

A job takes the turn by renaming its own folder to `turn`, which fails while that holds another job's draft. It
publishes by renaming the draft out of there. To end the turn of a killed job, another one moves that draft back. If
the job was only slow, its rename then fails and it queues again, so two jobs can never both publish in one turn.

This needs nothing but renames. File locks would not do: XRootD has none, and on some mounts they hold for one machine.
"""

import hashlib
import os
import random
import re
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from scouting_sr.core.io.output.filesystems import FileSystem, Status

_SUFFIX = ".partial"
_TURN = "turn"
_LONGEST_TURN_SECONDS = 20.0
_LONGEST_SILENCE_SECONDS = 24 * 3600
_ATTEMPTS = 50
_JOB_NAME = re.compile(r"(?P<subject>[^-]*)-(?P<machine>[^-]*)-(?P<process>[0-9]+)-(?P<random>[^-]*)")


class Draft:
    """A context manager. Write to `path`, then call `publish` or `publish_in_turn`; otherwise the draft is removed.

    Args:
        final: the name that the jobs compete for.
        subject: what the output is made from. Publishing makes the other drafts of this subject out of date.
    """

    def __init__(self, system: FileSystem, final: Path, subject: str) -> None:
        self._system = system
        # On some file systems, names that differ only by letter case are one name.
        name = final.name.casefold()
        self._shared = final.with_name(f".{name[:40]}.{_short_hash(name)}{_SUFFIX}")
        self._subject = _short_hash(subject)
        self._job = f"{self._subject}-{_this_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self.path = self._draft_of(self._job)
        self._path_in_turn = self._shared / _TURN / self.path.name
        self._others_at_start: dict[str, Status | None] = {}
        self._published = False

    def __enter__(self) -> Self:
        self.remove_leftovers()
        self._system.make_folder(self._shared.parent)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._make_job_folder(self._job)
                break
            except OSError:  # A job that has just finished may have removed the shared folder under this one.
                if not attempts_left:
                    raise
        return self

    def __exit__(self, *_: object) -> None:
        self._discard(self._job)
        self.remove_leftovers()

    def publish(self, target: Path) -> None:
        """Give the draft its final name, whatever is there."""
        self._system.rename(self.path, target)
        self._published = True

    def publish_in_turn(self, choose_target: Callable[[], Path | None]) -> Path | None:
        """Give the draft the name that `choose_target` returns, or withdraw it if that is None.

        No other job publishes between the choice and the rename, so the choice may depend on the files that exist.
        """
        while True:
            self._take_turn()
            target = choose_target()
            if target is None:
                return None
            self._system.make_folder(target.parent)
            try:
                self._system.rename(self._path_in_turn, target)
            except OSError:
                if self._system.status(self.path) is None:
                    raise
                continue  # Another job grew tired of waiting, and moved the draft back.
            self._published = True
            return target

    def was_removed(self) -> bool:
        """Return whether another job took this one for dead."""
        return not self._system.status(self.path.parent) and not self._system.status(self._path_in_turn)

    def remove_leftovers(self) -> None:
        """Remove the drafts of killed jobs. This never lists the folder of the outputs, however large that is."""
        with suppress(OSError):  # A leftover harms nothing, so a job need not fail over one.
            jobs = self._system.names_in(self._shared)
            if _TURN in jobs:
                jobs += [name.removesuffix(_SUFFIX) for name in self._system.names_in(self._shared / _TURN)]
            for job in jobs:
                if job != _TURN and self._is_abandoned(job):
                    self._discard(job)
        for folder in (self._shared / _TURN, self._shared):
            with suppress(OSError):
                self._system.remove_empty_folder(folder)

    def _is_abandoned(self, job: str) -> bool:
        """Return whether a job's draft can be removed, because the job is dead or its result is out of date."""
        running = _is_running(job)
        if running is False:
            return True
        if running or not job.startswith(self._subject):
            return False
        # A job on another machine can only be judged by its draft. If that stood still for all the time that this job
        # took, and is now out of date, then not even a job that wakes up again has any use for it.
        status = self._status_of(job)
        if self._published and job in self._others_at_start:
            return status == self._others_at_start[job]
        self._others_at_start.setdefault(job, status)
        return status is not None and time.time() - status.modified > _LONGEST_SILENCE_SECONDS

    def _status_of(self, job: str) -> Status | None:
        """Return the status of a job's draft, wherever it is, or else that of the job's folder."""
        draft = self._draft_of(job)
        for path in (draft, self._shared / _TURN / draft.name, draft.parent):
            if status := self._system.status(path):
                return status
        return None

    def _take_turn(self) -> None:
        """Wait until this job's draft is in the turn folder. End the turn of a job that is dead or too slow."""
        turn = self._shared / _TURN
        first_seen: dict[str, float] = {}
        failures = 0
        while True:
            holders = self._system.names_in(turn)
            if self.path.name in holders:  # A network file system may report a failure for a rename that it made.
                return
            for name in holders:
                failures = 0
                job = name.removesuffix(_SUFFIX)
                waited = time.monotonic() - first_seen.setdefault(name, time.monotonic())
                if waited > _LONGEST_TURN_SECONDS or _is_running(job) is False:
                    self._end_turn_of(job, turn / name)
                    del first_seen[name]
            if not holders:
                with suppress(OSError):
                    self._system.remove_empty_folder(turn)
                try:
                    self._system.rename(self.path.parent, turn)
                    return
                except OSError:
                    failures += 1
                    if failures == _ATTEMPTS or self.was_removed():
                        raise
            time.sleep(random.uniform(0.01, 0.05))

    def _end_turn_of(self, job: str, draft: Path) -> None:
        """Move a job's draft from the turn folder back into that job's folder."""
        self._make_job_folder(job)
        try:
            self._system.rename(draft, self._draft_of(job))
        except OSError:
            with suppress(OSError):
                self._system.remove_empty_folder(self._shared / job)
            if self._system.status(draft) is not None:
                raise

    def _make_job_folder(self, job: str) -> None:
        for folder in (self._shared, self._shared / job):
            self._system.make_folder(folder, shared_like=self._shared.parent)

    def _discard(self, job: str) -> None:
        draft = self._draft_of(job)
        for path in (self._shared / _TURN / draft.name, draft.parent):
            with suppress(OSError):
                self._system.remove(path)

    def _draft_of(self, job: str) -> Path:
        return self._shared / job / f"{job}{_SUFFIX}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _this_machine() -> str:
    """Return a name for this machine. A container counts as one, since it numbers its processes for itself."""
    namespace = 0
    with suppress(OSError):
        namespace = Path("/proc/self/ns/pid").stat().st_ino
    return _short_hash(f"{socket.gethostname()} {namespace}")


def _is_running(job: str) -> bool | None:
    """Return whether the process of a job still runs, or None if it is on another machine."""
    name = _JOB_NAME.fullmatch(job)
    if name is None or name["machine"] != _this_machine():
        return None
    process = int(name["process"])
    try:
        os.kill(process, 0)  # This sends no signal.
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    with suppress(OSError):
        # A killed process keeps its number, in the state Z, until its parent has asked for its exit status.
        state = Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2][:1]
        return state != b"Z"
    return True
