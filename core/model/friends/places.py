"""Choosing the path of a friend in the output folder.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. A friend usually goes straight into the output folder, and is named after its source. Sources
in different folders may have the same file name, however, and are then called namesakes. For that case each source also
has a "private" path, in a subfolder of its own.

`apply` calls `places_of_all`, and `FriendJob` uses `FriendFinder` to choose between the two paths.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from scouting_sr.core.io.files import DataFile
from scouting_sr.core.io.output.filesystems import FileSystem, ReadableFileSystem
from scouting_sr.core.io.paths import FRIEND, SUFFIXES
from scouting_sr.core.model.friends.provenance import ForeignFileError
from scouting_sr.core.model.friends.stored import StoredFriend, friend_at
from scouting_sr.schemas.locations import is_url

_PRIVATE_FOLDER = re.compile(r".*-[0-9a-f]{8}")
"""The name of a source's own subfolder: that of its parent folder, and eight hex digits of a hash of its path."""


@dataclass(frozen=True)
class Places:
    """The two paths that the friend of a source may have."""

    source: str
    usual: Path
    """The path in the output folder itself. If separate commands compete for it, the first to finish takes it."""
    private: Path
    """The path in a subfolder that belongs to this source alone."""
    has_namesake: bool = False
    """Whether another source of the same command has the same usual path. Then both use their private paths."""

    @classmethod
    def of(cls, source: str, folder: Path, suffix: str) -> "Places":
        """Return the paths for this source in the output `folder`. `suffix` is that of the output format."""
        path = _path_of(source)
        stem = path.stem if path.suffix.lower() in SUFFIXES else path.name
        name = stem + FRIEND + suffix
        path_hash = hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()[:8]
        # Keep the subfolder's name short, and drop leading dots, which would hide it.
        parent = re.sub(r"^\.+", "", path.parent.name[:60])
        return cls(source, folder / name, folder / f"{parent}-{path_hash}" / name)

    @property
    def preferred(self) -> Path:
        """The path that a new friend gets, unless another source's friend is already there."""
        return self.private if self.has_namesake else self.usual


def private_places_in(system: ReadableFileSystem, folder: Path, name: str) -> list[Path]:
    """Return where a friend of this name would be in each source's subfolder. This lists the whole folder."""
    return [folder / entry / name for entry in sorted(system.names_in(folder)) if _PRIVATE_FOLDER.fullmatch(entry)]


def places_of_all(sources: Sequence[str], folder: Path, suffix: str) -> list[Places]:
    """Return the `Places` of each source, with `has_namesake` set where file names clash, ignoring case."""
    all_places = [Places.of(source, folder, suffix) for source in sources]
    n_sources_by_name = Counter(places.usual.name.casefold() for places in all_places)
    return [replace(places, has_namesake=n_sources_by_name[places.usual.name.casefold()] > 1) for places in all_places]


class FriendFinder:
    """Finds the friend of one source. A job looks more than once, since other jobs may write there meanwhile."""

    def __init__(self, system: FileSystem, places: Places, file: DataFile) -> None:
        self._system = system
        self._places = places
        self._file = file
        self._last_found: dict[Path, StoredFriend | None] = {}

    def find(self) -> tuple[Path, StoredFriend | None]:
        """Return the path that the friend has or would now get, and the friend if there is one.

        Raises:
            ForeignFileError: if a file that must not be replaced is in the way.
        """
        places = self._places
        if friend := self._friend_at(places.private):
            if friend.contents.source != places.source:
                cause = f"{friend.address} is the friend of {friend.contents.source}."
                raise ForeignFileError(cause, "Move it away, or choose another folder.")
            return places.private, friend
        try:
            friend = self._friend_at(places.usual)
        except ForeignFileError:
            if places.has_namesake:
                return places.private, None
            raise
        if friend is None:
            return places.preferred, None
        return (places.usual, friend) if self._belongs_to_source(friend) else (places.private, None)

    def _friend_at(self, path: Path) -> StoredFriend | None:
        """Return the friend at this path, if any. A file that has not changed is not parsed again."""
        self._last_found[path] = friend_at(self._system, path, self._last_found.get(path))
        return self._last_found[path]

    def _belongs_to_source(self, friend: StoredFriend) -> bool:
        """Return whether an existing friend is this source's.

        It still is if the source has been moved, or is reached by another path. A copy of the source gets a friend of
        its own.
        """
        recorded = friend.contents.source
        source = self._places.source
        if recorded == source:
            return True
        if self._places.has_namesake or not friend.contents.were_made_from(self._file):
            return False
        if is_url(recorded) or is_url(source):
            # A file has a different address through each XRootD redirector or mount, so compare only the file's name
            # and its parent folder.
            return _path_of(recorded).parts[-2:] == _path_of(source).parts[-2:]
        try:
            return Path(recorded).samefile(source)
        except OSError:
            # The recorded path cannot be seen from here, and the content is the same. So the source was moved, or
            # this is a copy of it. Either way the friend's rows are right for it.
            return True


def _path_of(source: str) -> PurePosixPath:
    """Return the path of a source, without the protocol and the server if it is a URL."""
    return PurePosixPath(unquote(urlsplit(source).path) if is_url(source) else source)
