"""The seal: a line of plain text inside each friend, the output file of `sr apply`, that identifies and checksums it.

    scouting-sr seal DIGEST CHECK JSON

JSON is the record of the friend's input file and collections. CHECK is a hash of the JSON alone. DIGEST is a hash of
every byte of the file, computed with zeros in place of the DIGEST itself.

The line can be found without opening the file as ROOT or Parquet. It is stored at the start of the file and again near
the end, so even a damaged friend can be recognised. `FriendWriter` writes the seal, and `stored.py` reads it.
"""

import json
import re
from pathlib import Path
from typing import IO, Any

import xxhash

from scouting_sr.core.io.output.filesystems import BLOCK_BYTES

HEAD_BYTES = 1 << 16
"""The first copy of the seal lies within this many bytes of the start."""

_NO_DIGEST = b"0" * 32
_SEAL = re.compile(rb"scouting-sr seal (?P<digest>[0-9a-f]{32}) (?P<check>[0-9a-f]{16}) (?P<json>\{[ -~]*\})\n")


def blank_seal(record: dict[str, Any]) -> str:
    """Return the line for a writer to store. `stamp` fills in its digest once the file is complete."""
    text = json.dumps(record)
    return f"scouting-sr seal {_NO_DIGEST.decode()} {xxhash.xxh3_64_hexdigest(text.encode())} {text}\n"


def stamp(path: Path) -> None:
    """Compute the digest of a finished file, and write it over the zeros in the first copy of the seal."""
    with path.open("r+b") as stream:
        head = stream.read(HEAD_BYTES)
        seal = _find(head)
        assert seal is not None
        digest = _digest(head, seal, stream)
        stream.seek(seal.start("digest"))
        stream.write(digest)


def is_intact(stream: IO[bytes]) -> bool:
    """Whether every byte of a sealed file is as it was written."""
    head = stream.read(HEAD_BYTES)
    seal = _find(head)
    return seal is not None and seal["digest"] == _digest(head, seal, stream)


def record_in(content: bytes) -> dict[str, Any] | None:
    """Return the record of the first undamaged seal in these bytes, if there is one."""
    seal = _find(content)
    return dict(json.loads(seal["json"])) if seal else None


def search_record(stream: IO[bytes]) -> dict[str, Any] | None:
    """Look through a whole file for a copy of the seal."""
    overlap = b""
    while block := stream.read(BLOCK_BYTES):
        if record := record_in(overlap + block):
            return record
        overlap = block[-HEAD_BYTES:]  # A seal may straddle two blocks.
    return None


def _find(content: bytes) -> re.Match[bytes] | None:
    """Return the first seal in these bytes whose JSON matches its CHECK."""
    for seal in _SEAL.finditer(content):
        if seal["check"].decode() == xxhash.xxh3_64_hexdigest(seal["json"]):
            return seal
    return None


def _digest(head: bytes, seal: re.Match[bytes], rest: IO[bytes]) -> bytes:
    """Hash a file, given as its first bytes and a stream of the rest, with zeros in place of the seal's DIGEST."""
    start, stop = seal.span("digest")
    digest = xxhash.xxh3_128(head[:start] + _NO_DIGEST + head[stop:])
    while block := rest.read(BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest().encode()
