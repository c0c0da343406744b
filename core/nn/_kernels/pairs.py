"""Compiled loops over a list of pairs of rows, as attention between the particles or clusters of one object needs.

Pair n consists of the rows `first[n]` and `second[n]`. `plain.pair_dots` and `plain.pair_sum` first copy a row for each
pair, and an object with m rows has m * m pairs. These loops read the rows where they are. The gradients of either
function can be computed with these same two functions, so there are no backward loops.

`cpu.py` calls these numba loops. Their tests compare them with the reference in `plain.py`, which is ordinary torch.
`load`, `store`, `broadcast` and the like work on `WIDTH` (16) floats at once, and are explained in `simd.py`.
"""

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.simd import WIDTH, broadcast, element, load, store, sum_lanes


@compiled()
def pair_dots(a: Array, b: Array, first: Array, second: Array, out: Array) -> None:
    """Set `out` to `(a[first] * b[second]).sum(1)`."""
    channels = a.shape[1]
    for pair in range(len(first)):
        a_start = element(first, pair) * channels
        b_start = element(second, pair) * channels
        products = broadcast(0, WIDTH)
        for channel in range(0, channels, WIDTH):
            products = products + load(a, a_start + channel, WIDTH) * load(b, b_start + channel, WIDTH)
        out[pair] = sum_lanes(products)


@compiled()
def pair_sum(weights: Array, values: Array, first: Array, second: Array, out: Array) -> None:
    """Do `np.add.at(out, first, weights[:, None] * values[second])`."""
    channels = values.shape[1]
    for pair in range(len(first)):
        out_start = element(first, pair) * channels
        values_start = element(second, pair) * channels
        weight = broadcast(element(weights, pair), WIDTH)
        for channel in range(0, channels, WIDTH):
            so_far = load(out, out_start + channel, WIDTH)
            store(out, out_start + channel, so_far + weight * load(values, values_start + channel, WIDTH))
