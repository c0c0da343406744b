import contextlib
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.expressions import FUNCTIONS, parse

pytestmark = pytest.mark.quick

COLUMNS = {
    "x": np.array([0.5, -2.0]),
    "n": np.array([6, 1]),
    "jet.pt": np.array([1.0, 2.0]),
    "odd name!": np.array([3.0, 4.0]),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * x ** 2", [1.5, 9]),
        ("-x / 2", [-0.25, 1]),
        ("0 < x < 1", [1, 0]),
        ("x > 0 && n == 6 || !(n > 0)", [1, 0]),
        ("not x > 0", [0, 1]),
        ("(n & 2) != 0", [1, 0]),
        ("(x > 0) + (n > 0)", [2, 1]),
        ("n ** -1", [1 / 6, 1]),
        ("where(x > 0, x, missing)", [0.5, math.nan]),
        ("max(x, 0) + hypot(3, 4)", [5.5, 5]),
        ("wrap(x + 2 * pi)", [0.5, -2]),
        ("jet.pt + `odd name!`", [4, 6]),
        ("x\n  + 1", [1.5, -1]),
    ],
)
@pytest.mark.parametrize("xp", [np, torch])
def test_values(text, expected, xp):
    found = parse(text)({name: xp.asarray(values) for name, values in COLUMNS.items()}, xp)
    np.testing.assert_allclose(np.asarray(found, float), expected, atol=1e-6)


@pytest.mark.parametrize(("pt", "eta"), [(2.0, 0.3), (2.0, 2.3), (40.0, -1.0), (5.0, -1.8)])
def test_bend_follows_a_helix_stepped_by_hand(pt, eta):
    x = y = z = direction = 0.0
    while math.hypot(x, y) < 129 and abs(z) < 317:
        x, y, z = x + 0.01 * math.cos(direction), y + 0.01 * math.sin(direction), z + 0.01 * math.sinh(eta)
        direction -= 0.01 * 0.0029979 * 3.8 / pt
    assert parse(f"bend({pt}, {eta}, 3.8, 129, 317)")({}) == pytest.approx(-math.atan2(y, x), rel=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('ls')", "other than arithmetic"),
        ("open(1)", "unknown function"),
        ("x[0]", "other than arithmetic"),
        ("(lambda: 1)()", "other than arithmetic"),
        ("'text'", "other than arithmetic"),
        ("x ^ 2", r"Write \*\*"),
        ("x > 1 & n < 2", "mixes &"),
        ("n & 2 > 0", "mixes &"),
        ("sqrt(x, 2)", "takes 1"),
        ("sum(count(x))", "inside another"),
        ("x +", "cannot be parsed"),
        ("x" + " + x" * 2000, "longer than the limit"),
        ("-" * 150 + "x", "nested deeper"),
        ("(" * 1000 + "x" + ")" * 1000, "cannot be parsed"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(sr.UsageError, match=message):
        parse(text)


def test_huge_powers_do_not_hang():
    assert parse("9 ** 9 ** 9 ** 9")({}) == math.inf


TOKENS = [
    *[
        "x",
        "n",
        "0",
        "1",
        "2.5",
        "1e400",
        "99999999999999999999",
        "+",
        "-",
        "*",
        "/",
        "//",
        "%",
        "**",
        "<<",
        ">>",
        "&",
        "|",
        "<",
        "==",
        "and",
        "or",
        "not",
        "(",
        ")",
        ",",
        ".",
        "`",
        "missing",
    ]
]


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from(TOKENS + [f"{name}(" for name in FUNCTIONS][::3]), max_size=9).map(" ".join)
    | st.text(max_size=12)
)
def test_any_text_gives_numbers_or_a_message(text):
    with contextlib.suppress(sr.UsageError):
        assert np.asarray(parse(text)(lambda name: COLUMNS.get(name, COLUMNS["x"]))).dtype.kind in "biuf"
