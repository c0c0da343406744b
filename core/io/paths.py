"""Turns what users type (names, patterns, folders, @lists and URLs) into a list of files.

The commands call `expand` on their input arguments. "@list.txt" stands for the files named in that text file. A search
of a folder leaves out this program's own outputs: friend files, which hold the results of `sr apply` for each event of
an input file, and run folders, in which `sr run` keeps a dataset and a model.
"""

import glob
import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn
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
"""The endings of the files that are taken from a folder."""
FRIEND = "_sr"
"""The end of a friend file's name, before the extension: `sr apply` writes events_sr.root for events.root."""
RUN_RECORD = "run.json"
"""The name of the JSON file that every run folder has, and by which a run folder is recognised."""

_LIST_FORMAT = "A list has one file, pattern or URL a line."


def as_list(files: Files) -> list[str]:
    """Return one path, or several, as a list of strings."""
    if isinstance(files, str | os.PathLike):
        return [os.fspath(files)]
    return [os.fspath(item) for item in files]


def expand(files: Files) -> list[str]:
    """Return absolute paths and URLs, in the order given. A file counts once, however many names lead to it."""
    first_names: dict[Hashable, str] = {}
    n_listed = 0
    for item in as_list(files):
        is_list = item.startswith("@") and not Path(item).exists()
        names = _expand_list(Path(item[1:]).expanduser()) if is_list else _expand_item(item)
        n_listed += len(names)
        for name in names:
            first_names.setdefault(_file_identity(name), name)
    if n_listed > len(first_names):
        log.warning("%d of the files were listed again, and count once.", n_listed - len(first_names))
    return list(first_names.values())


def _file_identity(name: str) -> Hashable:
    """Return a value that all names of one file share: its device and inode, or else the name itself."""
    if is_url(name):
        return name
    with local_failures(name):
        status = Path(name).stat()
    return (status.st_dev, status.st_ino) if status.st_ino else name


def _expand_item(item: str) -> list[str]:
    """Return the files that one name, pattern, folder or URL stands for. Raise if there are none."""
    if item.startswith("file://"):
        item = unquote(item.removeprefix("file://"))
    if is_url(item):
        return _remote_matches(item)
    paths = _local_matches(item)
    if not paths:
        _raise_not_found(item)
    for path in paths:
        _refuse_broken_link(path)
    files: list[Path] = []
    for path in paths:
        files += _data_files_in(path) if path.is_dir() else [path]
    if not files:
        raise DataError(f"{item} holds no ROOT or Parquet file.", "Name the files, if they have other endings.")
    return [os.path.abspath(file) for file in files]  # noqa: PTH100 (a link keeps the name that the user knows)


def _raise_not_found(item: str) -> NoReturn:
    # The real cause may be a folder that the user may not read, or a failed disk. If so, that error is raised instead.
    with suppress(MissingFileError, ValueError), local_failures(item):
        Path(item).stat()
    problem = "matches no file" if glob.has_magic(item) else "does not exist"
    remedy = "Check the path. A tree's name goes in the layout, not after the file's."
    raise MissingFileError(f"{item} {problem}.", remedy)


def _local_matches(item: str) -> list[Path]:
    """Return the files and folders that match a pattern. A name that exists is never taken as a pattern."""
    path = os.path.expanduser(item)  # noqa: PTH111 (Path.expanduser raises for a name such as "~1.root")
    if item and os.path.exists(path):  # noqa: PTH110 (Path.exists raises for an overlong name)
        return [Path(path)]
    return [Path(match) for match in sorted(glob.glob(path, recursive=True))]  # noqa: PTH207


def _remote_matches(url: str) -> list[str]:
    """Return the URL itself, or the files on the server that match if the URL has a wildcard."""
    if "*" not in url:
        return [url]
    # The network libraries are slow to import.
    from scouting_sr.core.io.remote import matching_urls

    names = matching_urls(url)
    if not names:
        raise MissingFileError(f"{url} matches no file.", "Check the address.")
    return names


def _refuse_broken_link(path: Path) -> None:
    with local_failures(str(path)):
        is_broken = not path.exists()
    if is_broken:
        raise MissingFileError(f"{path} is a broken link.", "Mend or remove it.")


def _data_files_in(folder: Path) -> Iterator[Path]:
    """Yield the ROOT and Parquet files at any depth, but no hidden file, friend file or content of a run folder."""
    walked_roots = [folder.resolve()]
    for parent, subfolders, names in os.walk(folder, onerror=_raise_listing_error, followlinks=True):
        subfolders[:] = [name for name in sorted(subfolders) if _should_enter(Path(parent, name), walked_roots)]
        for name in sorted(names):
            path = Path(parent, name)
            if name.startswith(".") or path.suffix.lower() not in SUFFIXES:
                continue
            if path.stem.endswith(FRIEND):
                log.warning("%s is named like a friend file, and is left out.", path)
                continue
            _refuse_broken_link(path)
            yield path


def _should_enter(subfolder: Path, walked_roots: list[Path]) -> bool:
    """Return whether to search a subfolder. When a symbolic link is followed, its target is added to `walked_roots`."""
    is_run_folder = os.path.exists(subfolder / RUN_RECORD)  # noqa: PTH110 (it never raises)
    if subfolder.name.startswith(".") or is_run_folder:
        return False
    if not subfolder.is_symlink():
        return True
    # A link to a place inside or above a folder that is already being searched would give the same files twice.
    target = subfolder.resolve()
    if any(target.is_relative_to(root) or root.is_relative_to(target) for root in walked_roots):
        return False
    walked_roots.append(target)
    return True


def _raise_listing_error(error: OSError) -> None:
    """Raise for a folder that cannot be listed. `os.walk` would pass over it in silence."""
    with local_failures(error.filename):
        raise error


def _expand_list(path: Path) -> list[str]:
    """Return the files that a text file names, with one file, pattern or URL a line."""
    names = []
    for number, line in enumerate(read_text(path, limits.LIST_BYTES).splitlines(), start=1):
        item = line.strip()
        if item and not item.startswith("#"):
            names += _expand_line(_unquoted(item), path.parent, f"{path}, line {number}")
    if not names:
        raise DataError(f"{path} lists no file.", _LIST_FORMAT)
    return names


def _expand_line(item: str, list_folder: Path, place: str) -> list[str]:
    """Return the files of one line of a list. A relative path starts from the list's folder or the current one."""
    beside_list = [] if is_url(item) else _local_matches(str(list_folder / item))
    in_current_folder = _local_matches(item)
    if beside_list and in_current_folder and _resolved(beside_list) != _resolved(in_current_folder):
        cause = f"{place}: '{item}' exists both beside the list and in the current folder."
        raise UsageError(cause, "Write its full path.")
    try:
        return _expand_item(str(list_folder / item) if beside_list else item)
    except DataError as error:
        # A permission or network error keeps its own remedy. Any other error suggests that the line is wrong.
        is_about_the_line = isinstance(error, MissingFileError) or not isinstance(error, InaccessibleFileError)
        remedy = _LIST_FORMAT if is_about_the_line else error.remedy
        raise type(error)(f"{place}: {error.cause}", remedy) from None


def _resolved(paths: list[Path]) -> list[Path]:
    return [path.resolve() for path in paths]


def _unquoted(text: str) -> str:
    is_quoted = text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text
