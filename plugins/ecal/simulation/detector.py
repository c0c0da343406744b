"""From generated particles to the tables of a file: pile-up, read-out, clusters and their truth."""

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import JET
from scouting_sr.plugins.ecal.simulation import lattice
from scouting_sr.plugins.ecal.simulation.clustering import cluster
from scouting_sr.plugins.ecal.simulation.deposits import spread
from scouting_sr.plugins.ecal.simulation.particles import arrivals

COLLISIONS = 65.0
_REGION = (0.3, 0.75)
"""Pile-up and noise are simulated this far from each particle, in eta and phi."""
_DEPOSITS_PER_AREA, _MEAN_ET = 1.7, 0.22
"""For each collision: how many deposits a unit of eta and phi gets, and their mean transverse energy in GeV."""
_NOISE_HITS = 0.00135 / 0.0174**2
"""Per unit of eta and phi in the barrel: crystals that noise alone takes past three standard deviations."""


def detect(rng: np.random.Generator, generated: sr.Table, pileup: float | None) -> dict[str, sr.Table]:
    events, owners = len(generated.offsets) - 1, generated.owners
    collisions = np.rint((COLLISIONS if pileup is None else pileup) * rng.uniform(0.85, 1.15, events))
    activity = collisions * rng.gamma(40, 1 / 40, events)
    arriving = arrivals(rng, generated)
    signal, leaked, halo = spread(rng, arriving)
    overlaid, _, _ = spread(rng, _pileup(rng, generated, activity[owners]))
    hits = _read_out(rng, generated, signal, overlaid)
    links, centre = cluster(hits["key"], hits["energy"])

    hit_event, hit = hits["key"] // lattice.CRYSTALS, links["hit"]
    first = hit[links.offsets[:-1]]
    energy, own = (links.sums(links["fraction"] * hits[name][hit]) for name in ("energy", "signal"))
    eta, phi = np.arcsinh(centre[:, 2] / np.hypot(*centre.T[:2])), np.arctan2(centre[:, 1], centre[:, 0])
    found = {"energy": energy, "eta": eta, "phi": phi, "simEnergy": own, "iz": hits["iz"][first]}
    clusters = sr.Table.grouped(found | {"number": np.arange(len(energy))}, hit_event[first], events)
    clusters = clusters.sorted(-clusters["energy"] / np.cosh(clusters["eta"]))

    truth = generated.with_columns(
        energy=generated["pt"] * np.cosh(generated["eta"]),
        simEnergy=np.bincount(signal["primary"], signal["energy"], generated.size)
        + np.bincount(arriving["primary"], halo, generated.size),
    )
    behind = np.bincount(arriving["primary"], leaked, generated.size).astype(float)
    behind += (
        (truth["flavour"] == JET)
        * truth["energy"]
        * np.minimum(truth["pt"] / 40, 0.6)
        * rng.beta(0.5, 2, generated.size)
    )
    nearest, close = (sr.simulation.members(truth, clusters, radius) for radius in (np.inf, 0.15))
    soft = rng.gamma(0.35, 0.05 * activity[clusters.owners] * np.cosh(clusters["eta"]))
    rear = (np.where(close >= 0, behind[close], 0) + soft) * rng.lognormal(0, 0.3, clusters.size)
    is_signal = clusters["simEnergy"] > np.minimum(clusters["energy"] / 3, truth["simEnergy"][nearest] / 4)
    clusters = clusters.with_columns(leakage=np.where(rear > 0.5, rear, 0) / clusters["energy"], isSignal=is_signal)

    used = np.bincount(hit, minlength=hits.size) > 0
    kept = sr.Table.grouped(hits.where(used).columns, hit_event[used], events)
    links = links.of_parents(clusters["number"])
    linked = {
        "cluster": clusters.positions[links.owners],
        "hit": kept.positions[(np.cumsum(used) - 1)[links["hit"]]],
        "fraction": links["fraction"],
    }
    return {
        "event": sr.Table({"rho": activity * rng.normal(1, 0.05, events), "nPU": collisions.astype(np.int32)}),
        "clusters": clusters,
        "cluster_truth": clusters,
        "hits": kept,
        "links": sr.Table(linked, links.offsets[clusters.offsets]),
        "generated": truth,
    }


def _scattered(rng: np.random.Generator, generated: sr.Table, density: sr.Array | float) -> sr.Columns:
    primary = np.repeat(np.arange(generated.size), rng.poisson(density * 4 * np.prod(_REGION), generated.size))
    eta, phi = (
        generated[name][primary] + rng.uniform(-r, r, len(primary))
        for name, r in zip(("eta", "phi"), _REGION, strict=True)
    )
    return {"primary": primary, "eta": eta, "phi": phi}


def _pileup(rng: np.random.Generator, generated: sr.Table, activity: sr.Array) -> sr.Table:
    soft = _scattered(rng, generated, _DEPOSITS_PER_AREA * activity)
    et = _MEAN_ET * 4 * rng.pareto(5, len(soft["eta"]))
    return sr.Table(soft | {"energy": et * np.cosh(soft["eta"]), "slant": np.zeros(len(et))})


def _read_out(rng: np.random.Generator, generated: sr.Table, signal: sr.Columns, overlaid: sr.Columns) -> sr.Table:
    """The crystals above their thresholds, by `key`, with the `signal` in each."""
    cells, event = lattice.crystals(), generated.owners
    noisy = _scattered(rng, generated, _NOISE_HITS * np.where(np.abs(generated["eta"]) < 1.5, 1, 0.4))
    row, column = lattice.position(noisy["eta"], noisy["phi"])
    crystal = row.astype(int) * lattice.COLUMNS + column.astype(int) % lattice.COLUMNS
    excess = cells["threshold"][crystal] + cells["noise"][crystal] * rng.exponential(0.3, len(crystal))
    every = sr.concatenate([signal, overlaid, {"primary": noisy["primary"], "crystal": crystal, "energy": 0 * excess}])
    keys, where = np.unique(event[every["primary"]] * lattice.CRYSTALS + every["crystal"], return_inverse=True)
    crystal, deposit = keys % lattice.CRYSTALS, np.bincount(where, every["energy"], len(keys))
    noise = rng.normal(0, cells["noise"][crystal])
    noise[where[len(where) - len(excess) :]] = excess
    photons = rng.normal(0, np.where(cells["iz"][crystal] == 0, 0.025, 0.05) * np.sqrt(deposit))
    energy = (deposit + photons) * cells["gain"][crystal] + noise
    own = np.bincount(where[: len(signal["energy"])], signal["energy"], len(keys))
    hits = sr.Table({"key": keys, "energy": energy, "signal": own}).where(
        cells["live"][crystal] & (energy > cells["threshold"][crystal])
    )
    return hits.with_columns(**{name: cells[name][hits["key"] % lattice.CRYSTALS] for name in ("ieta", "iphi", "iz")})
