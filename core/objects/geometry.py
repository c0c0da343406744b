"""Compiled loops over the directions in each event. None of them forms all pairs in memory."""

import math

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array


@compiled(inline="always")
def separation2(eta_a: float, phi_a: float, eta_b: float, phi_b: float) -> float:
    """The squared distance in (eta, phi), in float64."""
    d_eta = np.float64(eta_a) - np.float64(eta_b)
    d_phi = np.float64(phi_a) - np.float64(phi_b)
    d_phi -= math.tau * np.rint(d_phi * (1 / math.tau))
    return float(d_eta * d_eta + d_phi * d_phi)


@compiled()
def closest(offsets: Array, eta: Array, phi: Array, others: Array, to_eta: Array, to_phi: Array) -> tuple[Array, Array]:
    """For each row, the closest row of the other table in its event and the distance; -1 and inf without one."""
    rows = np.full(len(eta), -1, np.int64)
    best = np.full(len(eta), np.inf)
    for event in range(len(offsets) - 1):
        for i in range(offsets[event], offsets[event + 1]):
            for j in range(others[event], others[event + 1]):
                distance = separation2(eta[i], phi[i], to_eta[j], to_phi[j])
                if distance < best[i]:
                    rows[i], best[i] = j, distance
    return rows, np.sqrt(best)


@compiled()
def one_to_one(
    offsets: Array, eta: Array, phi: Array, others: Array, to_eta: Array, to_phi: Array, radius: float
) -> Array:
    """Pair rows within `radius`, closest pairs first. A pair that is closest for both its rows is always taken."""
    rows = np.full(len(eta), -1, np.int64)
    taken = np.zeros(len(to_eta), np.bool_)
    for event in range(len(offsets) - 1):
        # Following "my closest free partner" until it points back finds such a pair, in quadratic time overall.
        chain = np.empty(offsets[event + 1] - offsets[event], np.int64)
        for first in range(offsets[event], offsets[event + 1]):
            chain[0], depth = first, int(rows[first] < 0)
            while depth:
                i = chain[depth - 1]
                partner, best = -1, radius * radius
                for j in range(others[event], others[event + 1]):
                    distance = separation2(eta[i], phi[i], to_eta[j], to_phi[j])
                    if distance < best and not taken[j]:
                        partner, best = j, distance
                rival = i
                for other in range(offsets[event], offsets[event + 1] if partner >= 0 else 0):
                    distance = separation2(eta[other], phi[other], to_eta[partner], to_phi[partner])
                    if rows[other] < 0 and (distance < best or (distance == best and other < rival)):
                        rival, best = other, distance
                if rival != i:
                    chain[depth], depth = rival, depth + 1
                else:
                    depth -= 1
                    if partner >= 0:
                        rows[i], taken[partner] = partner, True
    return rows


@compiled()
def copies(offsets: Array, pt: Array, eta: Array, phi: Array, radius: float) -> Array:
    """Whether each row has a harder one within `radius`. Of identical rows, the first is the original."""
    found = np.zeros(len(pt), np.bool_)
    for event in range(len(offsets) - 1):
        for i in range(offsets[event], offsets[event + 1]):
            for j in range(offsets[event], offsets[event + 1]):
                harder = (pt[j], eta[j], phi[j], -j) > (pt[i], eta[i], phi[i], -i)
                if harder and separation2(eta[i], phi[i], eta[j], phi[j]) < radius * radius:
                    found[i] = True
    return found
