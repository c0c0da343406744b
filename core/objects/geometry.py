"""Delta-R matching within each event, compiled with numba. No function here forms all pairs in memory.

A collection of objects, or table, comes as three arrays, `offsets`, `eta` and `phi`, as `selection.directions` returns
them. Rows `offsets[i]` to `offsets[i + 1]` belong to event i. Distances are in the (eta, phi) plane.
"""

import math

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array

_NO_ROW = -1


@compiled(inline="always")
def delta_r2(eta_a: float, phi_a: float, eta_b: float, phi_b: float) -> float:
    """Return the squared distance between two directions, in float64, with phi taken the short way round."""
    d_eta = np.float64(eta_a) - np.float64(eta_b)
    d_phi = np.float64(phi_a) - np.float64(phi_b)
    d_phi -= math.tau * np.rint(d_phi * (1 / math.tau))
    return float(d_eta * d_eta + d_phi * d_phi)


@compiled()
def closest(
    offsets: Array, eta: Array, phi: Array, other_offsets: Array, other_eta: Array, other_phi: Array
) -> tuple[Array, Array]:
    """Return for each row the closest row of the other table in its event, and the distance to it.

    If the other table has no row in that event, they are -1 and infinity.
    """
    closest_rows = np.full(len(eta), _NO_ROW, np.int64)
    least_distance2 = np.full(len(eta), np.inf)
    for event in range(len(offsets) - 1):
        for row in range(offsets[event], offsets[event + 1]):
            for other in range(other_offsets[event], other_offsets[event + 1]):
                distance2 = delta_r2(eta[row], phi[row], other_eta[other], other_phi[other])
                if distance2 < least_distance2[row]:
                    closest_rows[row] = other
                    least_distance2[row] = distance2
    return closest_rows, np.sqrt(least_distance2)


@compiled()
def one_to_one(
    offsets: Array, eta: Array, phi: Array, other_offsets: Array, other_eta: Array, other_phi: Array, radius: float
) -> Array:
    """Return for each row its partner in the other table, or -1. Pairs within `radius` are taken closest first.

    A row is free until it has a partner. Two free rows that are each other's closest belong together whatever happens
    to the others. The loop finds such a pair without sorting, by the nearest-neighbour chain: it goes from a row to its
    closest free partner, and on to that partner's closest free row, until it comes back to the same row. That takes
    quadratic time in all.
    """
    partners = np.full(len(eta), _NO_ROW, np.int64)
    other_is_taken = np.zeros(len(other_eta), np.bool_)
    for event in range(len(offsets) - 1):
        chain = np.empty(offsets[event + 1] - offsets[event], np.int64)
        for start in range(offsets[event], offsets[event + 1]):
            if partners[start] != _NO_ROW:
                continue
            chain[0] = start
            chain_length = 1
            while chain_length:
                row = chain[chain_length - 1]

                partner = _NO_ROW
                least_distance2 = radius * radius
                for other in range(other_offsets[event], other_offsets[event + 1]):
                    distance2 = delta_r2(eta[row], phi[row], other_eta[other], other_phi[other])
                    if distance2 < least_distance2 and not other_is_taken[other]:
                        partner = other
                        least_distance2 = distance2
                if partner == _NO_ROW:
                    chain_length -= 1
                    continue

                closest_row = row
                for competitor in range(offsets[event], offsets[event + 1]):
                    distance2 = delta_r2(eta[competitor], phi[competitor], other_eta[partner], other_phi[partner])
                    wins_tie = distance2 == least_distance2 and competitor < closest_row
                    if partners[competitor] == _NO_ROW and (distance2 < least_distance2 or wins_tie):
                        closest_row = competitor
                        least_distance2 = distance2

                if closest_row == row:
                    partners[row] = partner
                    other_is_taken[partner] = True
                    chain_length -= 1
                else:
                    chain[chain_length] = closest_row
                    chain_length += 1
    return partners


@compiled()
def copies(offsets: Array, pt: Array, eta: Array, phi: Array, radius: float) -> Array:
    """Return whether each row duplicates one of higher pt within `radius`. Of identical rows, the first is kept."""
    is_copy = np.zeros(len(pt), np.bool_)
    for event in range(len(offsets) - 1):
        for row in range(offsets[event], offsets[event + 1]):
            for other in range(offsets[event], offsets[event + 1]):
                ranks_higher = (pt[other], eta[other], phi[other], -other) > (pt[row], eta[row], phi[row], -row)
                if ranks_higher and delta_r2(eta[row], phi[row], eta[other], phi[other]) < radius * radius:
                    is_copy[row] = True
    return is_copy


@compiled(fastmath={"reassoc", "nsz"})
def inverse_square_sums(
    offsets: Array,
    eta: Array,
    phi: Array,
    other_offsets: Array,
    other_eta: Array,
    other_phi: Array,
    other_pt: Array,
    inner: float,
    outer: float,
) -> Array:
    """Return for each row the sum of (pt / distance)^2 over the other table's rows between two distances from it.

    This runs for very many pairs. So each term is in float32, and not in float64 like `delta_r2`, which is faster.
    """
    sums = np.empty(len(eta), np.float32)
    inner2 = np.float32(inner * inner)
    outer2 = np.float32(outer * outer)
    for event in range(len(offsets) - 1):
        for row in range(offsets[event], offsets[event + 1]):
            total = 0.0  # The sum is in float64, so that the order of the rows does not show in the result.
            # With an unsigned index numba need not check for a negative one, and can use vector instructions.
            for other in range(np.uint64(other_offsets[event]), np.uint64(other_offsets[event + 1])):
                d_eta = eta[row] - other_eta[other]
                d_phi = abs(phi[row] - other_phi[other])
                d_phi = min(d_phi, np.float32(math.tau) - d_phi)
                distance2 = d_eta * d_eta + d_phi * d_phi
                term = other_pt[other] * other_pt[other] / distance2
                total += float(np.float64(term)) if (distance2 > inner2) & (distance2 < outer2) else 0.0
            sums[row] = total
    return sums
