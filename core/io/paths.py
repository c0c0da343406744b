"""From what users type (names, patterns, folders, lists, URLs) to a list of files."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from scouting_sr.core._util.progress import log
from scouting_sr.core.io.failures import InaccessibleFileError, MissingFileError
from scouting_sr.core.io.storage import local_failures
from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import is_url
from scouting_sr.schemas.text import read_text

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

SUFFIXES = (".root", ".parquet")
FRIEND = "_sr"
RUN_RECORD = "run.json"


def as_list(files: Files) -> list[str]:
    return [os.fspath(item) for item in ([files] if isinstance(files, str | os.PathLike) else files)]


def expand(files: Files) -> list[str]:
    """Absolute paths and URLs, in the order given. A file counts once, however many names lead to it."""
    found: dict[object, str] = {}
    listed = 0
    for item in as_list(files):
        is_list = item.startswith("@") and not Path(item).exists()
        for name in _from_list(Path(item[1:]).expanduser()) if is_list else _matches(item):
            with local_failures(name):
                status = None if is_url(name) else Path(name).stat()
            found.setdefault((status.st_dev, status.st_ino) if status and status.st_ino else name, name)
            listed += 1
    if listed > len(found):
        log.warning("%d of the files were listed again, and count once.", listed - len(found))
    return list(found.values())


def _matches(item: str) -> list[str]:
    if item.startswith("file://"):
        item = unquote(item.removeprefix("file://"))
    if is_url(item):
        return _remote(item)
    paths = _local(item)
    if not paths:
        # The cause may be a folder that is closed to the user, or a disk that has failed.
        with suppress(MissingFileError, ValueError), local_failures(item):
            Path(item).stat()
        what = "matches no file" if glob.has_magic(item) else "does not exist"
        remedy = "Check the path. A tree's name goes in the layout, not after the file's."
        raise MissingFileError(f"{item} {what}.", remedy)
    for path in paths:
        _refuse_broken_link(path)
    files = [file for path in paths for file in (_in_folder(path) if path.is_dir() else [path])]
    if not files:
        raise DataError(f"{item} holds no ROOT or Parquet file.", "Name the files, if they have other endings.")
    return [os.path.abspath(file) for file in files]  # noqa: PTH100 (a link keeps the name that the user knows)


def _local(item: str) -> list[Path]:
    """An existing name is never taken as a pattern."""
    path = os.path.expanduser(item)  # noqa: PTH111 (Path.expanduser raises for a name such as "~1.root")
    if item and os.path.exists(path):  # noqa: PTH110 (Path.exists raises for an overlong name)
        return [Path(path)]
    return [Path(match) for match in sorted(glob.glob(path, recursive=True))]  # noqa: PTH207


def _refuse_broken_link(path: Path) -> None:
    with local_failures(str(path)):
        is_broken = not path.exists()
    if is_broken:
        raise MissingFileError(f"{path} is a broken link.", "Mend or remove it.")


def _in_folder(folder: Path) -> Iterator[Path]:
    """Data files at any depth, without what this program wrote there."""
    walked = [folder.resolve()]

    def is_wanted(subfolder: Path) -> bool:
        if subfolder.name.startswith(".") or os.path.exists(subfolder / RUN_RECORD):  # noqa: PTH110 (it never raises)
            return False
        if not subfolder.is_symlink():
            return True
        # A link is followed unless it leads into a folder that is being walked already, or out above one.
        target = subfolder.resolve()
        if any(target.is_relative_to(top) or top.is_relative_to(target) for top in walked):
            return False
        walked.append(target)
        return True

    def refuse(error: OSError) -> None:
        with local_failures(error.filename):
            raise error

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in sorted(folders) if is_wanted(Path(parent, name))]
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() not in SUFFIXES:
                continue
            if path.stem.endswith(FRIEND):
                log.warning("%s is named like a friend file, and is left out.", path)
            else:
                _refuse_broken_link(path)
                yield path


def _remote(url: str) -> list[str]:
    if "*" not in url:
        return [url]
    # The network libraries are slow to import.
    from scouting_sr.core.io.remote import matching_urls

    names = matching_urls(url)
    if not names:
        raise MissingFileError(f"{url} matches no file.", "Check the address.")
    return names


def _from_list(path: Path) -> list[str]:
    """One file, pattern or URL a line. A relative one starts from the list's folder or from the current one."""
    names = []
    for number, line in enumerate(read_text(path, limits.LIST_BYTES).splitlines(), start=1):
        item = line.strip()
        if not item or item.startswith("#"):
            continue
        item = item[1:-1] if item[0] == item[-1] and item[0] in "\"'" else item
        beside = [] if is_url(item) else _local(str(path.parent / item))
        here = _local(item)
        if beside and here and [p.resolve() for p in beside] != [p.resolve() for p in here]:
            cause = f"{path}, line {number}: '{item}' exists both beside the list and in the current folder."
            raise UsageError(cause, "Write its full path.")
        try:
            names += _matches(str(path.parent / item) if beside else item)
        except DataError as error:
            is_about_the_line = isinstance(error, MissingFileError) or not isinstance(error, InaccessibleFileError)
            remedy = "A list has one file, pattern or URL a line." if is_about_the_line else error.remedy
            raise type(error)(f"{path}, line {number}: {error.cause}", remedy) from None
    if not names:
        raise DataError(f"{path} lists no file.", "A list has one file, pattern or URL a line.")
    return names
