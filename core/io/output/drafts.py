"""Lets jobs on many machines write the same output file safely, with no file locks.

A draft is one job's output while it is still under a hidden name. To publish a draft is to rename it to its final name.
`sr apply` must look at the existing files before it chooses that name, so its jobs publish one at a time: "taking the
turn" is acquiring that lock. `sr simulate` does the same, while `atomic` publishes without waiting.

All the jobs that want the name `a.root` share one hidden folder beside it, which the last of them removes:

    .a.root.HASH.partial/
        JOB/JOB.partial     the draft of each job
        turn/JOB.partial    the finished draft of the one job that may publish now

A job takes the turn by renaming its own folder to `turn`, which fails while `turn` holds another job's draft. It
publishes by renaming the draft out of there. To end the turn of a job that seems dead, a waiting job moves the dead
job's draft back. If that job was only slow, its rename then fails and it queues again, so two jobs can never both
publish in one turn.

This needs nothing but renames. File locks would not do: XRootD has none, and on some mounts a lock is seen on only
one machine.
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
"""A job that has held the turn for longer than this is taken to be dead, and loses the turn."""
_LONGEST_SILENCE_SECONDS = 24 * 3600
"""The draft of a job on another machine is removed if it has not changed for this long."""
_ATTEMPTS = 50
"""How often to try a step that can fail because another job changes the shared folder at the same moment."""
_JOB_NAME = re.compile(r"(?P<subject>[^-]*)-(?P<machine>[^-]*)-(?P<process>[0-9]+)-(?P<random>[^-]*)")


class Draft:
    """A context manager. Write to `path`, then call `publish` or `publish_in_turn`; otherwise the draft is removed.

    Args:
        system: the file system that the output is on.
        final: the output's path, which other jobs may want too.
        subject: what the output is made from, such as the input file's name. Once a draft is published, other drafts
            with the same subject are out of date.
    """

    def __init__(self, system: FileSystem, final: Path, subject: str) -> None:
        self._system = system
        # On some file systems, names that differ only by letter case are one name.
        name = final.name.casefold()
        self._shared_folder = final.with_name(f".{name[:40]}.{_short_hash(name)}{_SUFFIX}")
        self._subject = _short_hash(subject)
        self._job = f"{self._subject}-{_this_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self.path = self._draft_of(self._job)
        self._path_in_turn = self._shared_folder / _TURN / self.path.name
        self._first_status_of_job: dict[str, Status | None] = {}
        self._published = False

    def __enter__(self) -> Self:
        self.remove_leftovers()
        self._system.make_folder(self._shared_folder.parent)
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
        """Rename the draft to `target`, replacing any file of that name."""
        self._system.rename(self.path, target)
        self._published = True

    def publish_in_turn(self, choose_target: Callable[[], Path | None]) -> Path | None:
        """Give the draft the name that `choose_target` returns, and return that name. With None, publish nothing.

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
                continue  # Another job ended this one's turn, and moved the draft back.
            self._published = True
            return target

    def was_removed(self) -> bool:
        """Return whether another job has deleted this draft, because it took this job to be dead."""
        return not self._system.status(self.path.parent) and not self._system.status(self._path_in_turn)

    def remove_leftovers(self) -> None:
        """Remove the drafts of killed jobs. This never lists the folder of the outputs, however large that is."""
        with suppress(OSError):  # A leftover harms nothing, so a job need not fail over one.
            jobs = self._system.names_in(self._shared_folder)
            if _TURN in jobs:
                jobs += [name.removesuffix(_SUFFIX) for name in self._system.names_in(self._shared_folder / _TURN)]
            for job in jobs:
                if job != _TURN and self._is_abandoned(job):
                    self._discard(job)
        for folder in (self._shared_folder / _TURN, self._shared_folder):
            with suppress(OSError):
                self._system.remove_empty_folder(folder)

    def _is_abandoned(self, job: str) -> bool:
        """Return whether a job's draft can be removed, because the job is dead or its result is out of date."""
        running = _is_running(job)
        if running is False:
            return True
        if running or not job.startswith(self._subject):
            return False
        # The job is on another machine, so only its draft shows whether it is alive. The draft can go if it has not
        # changed since this job first saw it and this job has now published the same output, or if it is very old.
        status = self._status_of(job)
        if self._published and job in self._first_status_of_job:
            return status == self._first_status_of_job[job]
        self._first_status_of_job.setdefault(job, status)
        return status is not None and time.time() - status.modified > _LONGEST_SILENCE_SECONDS

    def _status_of(self, job: str) -> Status | None:
        """Return the size and modification time of a job's draft, or of the job's folder if there is no draft yet."""
        draft = self._draft_of(job)
        for path in (draft, self._shared_folder / _TURN / draft.name, draft.parent):
            if status := self._system.status(path):
                return status
        return None

    def _take_turn(self) -> None:
        """Wait until this job's draft is in the turn folder. End the turn of a job that is dead or too slow."""
        turn = self._shared_folder / _TURN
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
                self._system.remove_empty_folder(self._shared_folder / job)
            if self._system.status(draft) is not None:
                raise

    def _make_job_folder(self, job: str) -> None:
        for folder in (self._shared_folder, self._shared_folder / job):
            self._system.make_folder(folder, shared_like=self._shared_folder.parent)

    def _discard(self, job: str) -> None:
        draft = self._draft_of(job)
        for path in (self._shared_folder / _TURN / draft.name, draft.parent):
            with suppress(OSError):
                self._system.remove(path)

    def _draft_of(self, job: str) -> Path:
        return self._shared_folder / job / f"{job}{_SUFFIX}"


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
