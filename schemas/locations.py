"""Telling a URL from a path on this machine."""

import os
import re
from pathlib import Path

from scouting_sr.schemas.errors import UsageError

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
_URL_AS_PATH = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+:/")
"""Also matches a URL that has gone through `pathlib.Path`, which drops the second slash."""


def is_url(name: str) -> bool:
    """Return whether a name starts with a scheme, such as "root://"."""
    return _URL.match(name) is not None


def local_path(value: str | os.PathLike[str], option: str) -> Path:
    """Return the path that was given for an option which cannot take a URL.

    Without this check, "root://host//store/out" would name a local folder called "root:".

    Args:
        value: what the user gave.
        option: the option's name, for the message, such as "--out".

    Raises:
        UsageError: if the value is a URL.
    """
    name = os.fspath(value)
    if _URL_AS_PATH.match(name):
        raise UsageError(
            f"{option} cannot take a URL, and was given {name}.",
            "Give a path on this machine or on a mounted file system. Copy the files to or from the server yourself.",
        )
    return Path(name)
