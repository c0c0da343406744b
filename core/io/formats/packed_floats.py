"""Decodes the bytes of ROOT's reduced-precision types, `Double32_t` and `Float16_t`, for the module `baskets`.

A specification "[low,high,bits]" in a leaf's title or in a class member's comment says how the values are stored.
uproot ignores the specification for arrays and misreads some of its forms, so it is interpreted here, by the rules of
ROOT's TStreamerElement and TBufferFile. `packed_encoding` returns one of three decoders, each of which turns an array
of bytes into numbers.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from scouting_sr.core.interfaces.tables import Array

_SPECIFICATION = re.compile(r"\[([^\[\],]*),([^\[\],]*)(?:,([^\[\]]*))?\]")
_LEADING_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_LEADING_INTEGER = re.compile(r"\s*[+-]?\d+")
_MULTIPLES_OF_PI = {"2pi": 2.0, "2*pi": 2.0, "twopi": 2.0, "pi/2": 0.5, "pi/4": 0.25, "pi": 1.0}
"""ROOT takes the first of these spellings that occurs in a bound, and ignores all other text except a minus sign."""
_MOST_MANTISSA_BITS = 14
"""The mantissa is stored in 16 bits, of which ROOT keeps one for the sign and one for rounding."""
_FLOAT16_MANTISSA_BITS = 12
"""ROOT's default for a Float16_t with no specification."""


@dataclass(frozen=True)
class Plain:
    """Numbers that only need their byte order or their width changed, from the dtype `stored` to the dtype `result`."""

    stored: np.dtype[np.generic]
    result: np.dtype[np.generic]

    def decode(self, content: Array) -> Array:
        return content.view(self.stored).astype(self.result)


@dataclass(frozen=True)
class Scaled(Plain):
    """Numbers stored as integers on a linear scale: value = low + integer / steps_per_unit."""

    low: float
    steps_per_unit: float

    def decode(self, content: Array) -> Array:
        return (content.view(self.stored) / self.steps_per_unit + self.low).astype(self.result, copy=False)


@dataclass(frozen=True)
class Truncated(Plain):
    """Numbers stored as a float's exponent, the first `bits` bits of its mantissa, and its sign."""

    bits: int

    def decode(self, content: Array) -> Array:
        packed = content.view(self.stored)
        mantissa = packed["mantissa"].astype(np.uint32)
        sign_bit = 1 << (self.bits + 1)
        # Rebuild the bits of a float32, which has its exponent above a mantissa of 23 bits.
        exponent_field = packed["exponent"].astype(np.uint32) << 23
        mantissa_field = (mantissa & (sign_bit - 1)) << (23 - self.bits)
        magnitude = (exponent_field | mantissa_field).view(np.float32)
        return np.where(mantissa & sign_bit, -magnitude, magnitude).astype(self.result, copy=False)


def packed_encoding(typename: str, title: str) -> Plain | None:
    """Return how a "Double32_t" or "Float16_t" with this title is stored, or None if ROOT could not read it either."""
    result = np.dtype(np.float64 if typename == "Double32_t" else np.float32)
    low, high, bits = _specification(title)
    if low < high:
        steps = 2**bits if bits < 32 else 2**32 - 1
        return Scaled(np.dtype(">u4"), result, low, steps / (high - low))
    # Without a range, ROOT stores the number of mantissa bits in its variable for the lower bound. If `bits` is too
    # large for that, the lower bound stays as written, and ROOT reads it as the number of bits.
    mantissa_bits = bits if bits <= _MOST_MANTISSA_BITS else int(low)
    if mantissa_bits == 0 and typename == "Double32_t":
        return Plain(np.dtype(">f4"), result)
    if not 0 <= mantissa_bits <= _MOST_MANTISSA_BITS:
        return None
    stored = np.dtype([("exponent", "u1"), ("mantissa", ">u2")])
    return Truncated(stored, result, mantissa_bits or _FLOAT16_MANTISSA_BITS)


def _specification(title: str) -> tuple[float, float, int]:
    """Return the bounds and the number of bits, with ROOT's defaults for what is absent or out of range."""
    brackets = _SPECIFICATION.search(title)
    # ROOT looks past one pair of brackets, which may hold an array's length, and no further.
    if brackets is None or title.count("]", 0, brackets.start()) > 1:
        return 0.0, 0.0, 32
    written = _LEADING_INTEGER.match(brackets[3] or "")
    bits = int(written[0]) if written else 32
    return _bound(brackets[1]), _bound(brackets[2]), bits if 2 <= bits <= 32 else 32


def _bound(text: str) -> float:
    """Return the number that ROOT reads from a bound such as "-pi" or "1.5e3". Anything else is zero."""
    text = text.lower().replace(" ", "")
    for spelling, multiple in _MULTIPLES_OF_PI.items():
        if spelling in text:
            return multiple * (-math.pi if "-" in text else math.pi)
    number = _LEADING_NUMBER.match(text)
    return float(number[0]) if number else 0.0
