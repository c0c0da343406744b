"""Bringing the friend of one input file up to date, safely even if other jobs write to the same folder.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. This module decides whether a new friend is needed and which collections it gets, and
`FriendWriter` writes it. The new file is first a draft, under a temporary name. To publish the draft is to rename it to
one of the friend's possible paths, its `Places`.
"""

import errno
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from scouting_sr.core.io.files import DataFile, open_file
from scouting_sr.core.io.output.atomic import writing
from scouting_sr.core.io.output.drafts import Draft
from scouting_sr.core.io.output.filesystems import FileSystem
from scouting_sr.core.io.workers import ReportProgress
from scouting_sr.core.model.friends.kept import check_can_share
from scouting_sr.core.model.friends.places import FriendFinder, Places
from scouting_sr.core.model.friends.provenance import CollectionRecord, Contents
from scouting_sr.core.model.friends.stored import StoredFriend
from scouting_sr.core.model.friends.writer import FriendWriter, Outcome
from scouting_sr.schemas.errors import DataError, SRError

_MAX_ATTEMPTS = 100
"""How often a job starts again because another job replaced the friend first. It prevents an endless loop."""


@dataclass(frozen=True)
class FriendJob:
    """Brings the friend of one source up to date. `apply` calls it for each source, perhaps in a worker process.

    No job waits while another corrects events, so a stopped or killed one holds nobody up.

    Each job writes a draft, and publishes it only if the source's friend is still the one that it started from.
    Otherwise it starts again from the new friend, and so keeps the collections that the other job has added.
    """

    writer: FriendWriter
    wanted: Mapping[str, CollectionRecord]
    """The collections that the writer's models give."""
    system: FileSystem
    """The file system of the output folder: local, or an XRootD server."""
    overwrite: bool
    """Whether to drop the collections that the existing friend has from other models."""

    def __call__(self, places: Places, report_progress: ReportProgress) -> Outcome:
        try:
            with writing(self.system.address(places.preferred)):
                for _ in range(_MAX_ATTEMPTS):
                    if outcome := self._attempt(places):
                        return outcome
            return self.failure(
                places, f"Other jobs replaced its friend {_MAX_ATTEMPTS} times while this one wrote it."
            )
        except SRError as error:
            return self.failure(places, str(error))
        finally:
            report_progress(1)

    def failure(self, places: Places, error: str) -> Outcome:
        """Return the outcome of a source that could not be corrected."""
        return Outcome(places.source, self.system.address(places.preferred), "failed", error)

    def _attempt(self, places: Places) -> Outcome | None:
        """Try once to update the friend. Return None if another job replaced it meanwhile."""
        try:
            with open_file(places.source) as file:
                return self._update(file, places)
        except OSError as error:
            if error.errno == errno.ESTALE:  # This is how NFS says that a file was replaced while it was being read.
                return None
            raise

    def _update(self, file: DataFile, places: Places) -> Outcome | None:
        """Write and publish a new friend, unless the present one is up to date. None means: try again."""
        finder = FriendFinder(self.system, places, file)
        _, earlier = finder.find()
        draft = Draft(self.system, places.usual, subject=places.source)
        problem = _why_unusable(earlier, file) if earlier else ""
        reusable = earlier.contents.collections if earlier and not problem else {}
        collections = dict(self.wanted) if self.overwrite else reusable | dict(self.wanted)
        if earlier and collections == reusable:
            draft.remove_leftovers()
            return Outcome(places.source, earlier.address, "up to date")
        if earlier and not self.overwrite:
            check_can_share(str(earlier.address), reusable, self.wanted)
        contents = Contents(source=file.name, signature=file.signature, checksum=file.checksum, collections=collections)

        def target_if_unchanged() -> Path | None:
            """Return the path to publish to, or None if the friend there is no longer `earlier`."""
            target, present = finder.find()
            return target if present == earlier else None

        with draft:
            try:
                with self.system.creating(draft.path) as local:
                    outcome = self.writer.write(file, local, contents, earlier)
                target = draft.publish_in_turn(target_if_unchanged)
            except (OSError, DataError):
                # If another job removed the draft or replaced the old friend, that explains the error, so try again.
                if draft.was_removed() or target_if_unchanged() is None:
                    return None
                raise
        if target is None:
            return None
        before = earlier.contents.collections if earlier else {}
        dropped = [name for name in before if name not in collections]
        notes = [*outcome.notes, *self._notes(before, collections, dropped, problem)]
        return replace(outcome, output=self.system.address(target), notes=notes, dropped=dropped)

    def _notes(
        self,
        before: Mapping[str, CollectionRecord],
        after: Mapping[str, CollectionRecord],
        dropped: list[str],
        problem: str,
    ) -> Iterator[str]:
        """Yield a sentence for each way in which the new friend differs from the old one."""
        if dropped and problem and not self.overwrite:
            yield f"{problem} The new one no longer has {', '.join(dropped)}. Apply those models again."
        elif dropped:
            yield f"Its friend was written again, and no longer has {', '.join(dropped)}."
        elif problem:
            yield f"{problem} It was written again."
        for name, record in after.items():
            if name in before and (before[name].models, before[name].layout) != (record.models, record.layout):
                yield f"{name} came from another model or layout, and was replaced."
        if unverified := [name for name, record in after.items() if not record.verified]:
            yield (
                f"Version 0.1.0 wrote {', '.join(unverified)} without checksums, so the copy is only as good as that "
                "friend was. Applying those models again computes them anew."
            )


def _why_unusable(friend: StoredFriend, file: DataFile) -> str:
    """Return why nothing of this friend can be kept, or an empty string if it is sound."""
    if not friend.contents.were_made_from(file):
        return "The file has changed since its friend was written."
    if not friend.is_intact():
        return "Its friend was damaged or edited."
    return ""
