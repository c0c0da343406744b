"""Where the friend of a source goes in the output folder."""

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


@dataclass(frozen=True)
class Places:
    """The two names that the friend of a source may have."""

    source: str
    usual: Path
    """In the folder itself. Of several sources with one name, the first to finish takes it."""
    private: Path
    """In a subfolder that belongs to this source alone."""
    has_namesake: bool = False
    """Whether another source of the same command wants the usual name. Then neither takes it."""

    @classmethod
    def of(cls, source: str, folder: Path, suffix: str) -> "Places":
        path = _path_of(source)
        name = (path.stem if path.suffix.lower() in SUFFIXES else path.name) + FRIEND + suffix
        digest = hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()[:8]
        parent = re.sub(r"^\.+", "", path.parent.name[:60])
        return cls(source, folder / name, folder / f"{parent}-{digest}" / name)

    @property
    def preferred(self) -> Path:
        return self.private if self.has_namesake else self.usual


def private_places_in(system: ReadableFileSystem, folder: Path, name: str) -> list[Path]:
    """Return where a friend of this name would be in each source's subfolder. This lists the whole folder."""
    return [folder / entry / name for entry in sorted(system.names_in(folder)) if _PRIVATE_FOLDER.fullmatch(entry)]


def places_of_all(sources: Sequence[str], folder: Path, suffix: str) -> list[Places]:
    all_places = [Places.of(source, folder, suffix) for source in sources]
    wanted = Counter(places.usual.name.casefold() for places in all_places)
    return [replace(places, has_namesake=wanted[places.usual.name.casefold()] > 1) for places in all_places]


class FriendFinder:
    """Finds the friend of one open source, as often as other jobs make that necessary."""

    def __init__(self, system: FileSystem, places: Places, file: DataFile) -> None:
        self._system = system
        self._places = places
        self._file = file
        self._seen: dict[Path, StoredFriend | None] = {}

    def find(self) -> tuple[Path, StoredFriend | None]:
        """Return the name that the friend has or would now get, and the friend if there is one.

        Raises:
            ForeignFileError: if a file that must not be replaced is in the way.
        """
        places = self._places
        if friend := self._look_at(places.private):
            if friend.contents.source != places.source:
                cause = f"{friend.address} is the friend of {friend.contents.source}."
                raise ForeignFileError(cause, "Move it away, or choose another folder.")
            return places.private, friend
        try:
            friend = self._look_at(places.usual)
        except ForeignFileError:
            if places.has_namesake:
                return places.private, None
            raise
        if friend is None:
            return places.preferred, None
        return (places.usual, friend) if self._owns(friend) else (places.private, None)

    def _look_at(self, path: Path) -> StoredFriend | None:
        self._seen[path] = friend_at(self._system, path, self._seen.get(path))
        return self._seen[path]

    def _owns(self, friend: StoredFriend) -> bool:
        """A friend follows its source when that is moved, or is reached by another path. A copy gets its own."""
        recorded = friend.contents.source
        source = self._places.source
        if recorded == source:
            return True
        if self._places.has_namesake or not friend.contents.were_made_from(self._file):
            return False
        if is_url(recorded) or is_url(source):
            # One file has many addresses, through each redirector and each mount. They all end alike.
            return _path_of(recorded).parts[-2:] == _path_of(source).parts[-2:]
        try:
            return Path(recorded).samefile(source)
        except OSError:
            return True


def _path_of(source: str) -> PurePosixPath:
    return PurePosixPath(unquote(urlsplit(source).path) if is_url(source) else source)
