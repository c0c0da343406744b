"""Sorting an event's clusters, finding those around a seed, and adding them up.

A seed is a cluster above a threshold in ET. The builders of superclusters call `select_around_seeds` to find the
clusters that could join each seed. An `sr.Table` holds flat columns whose rows are grouped, for example clusters by
event or by seed. `owners` is each row's group, `positions` its place within the group, and `sums` adds up over each
group.
"""

import itertools
from collections.abc import Callable

import numpy as np

import scouting_sr as sr

MAX_CLUSTERS = 5000
"""An event with more clusters is refused, since the work grows with the square of their number."""

MAX_DISTANCE = 0.7
"""No region around a seed reaches further than this, in eta or in phi."""

Region = Callable[[sr.Table], sr.Array]
"""A function that takes the neighbours that `select_around_seeds` describes, and returns which are inside an area."""

_PAIRS_AT_ONCE = 1 << 18
"""About this many pairs of a seed and a cluster are held in memory at a time."""


def sorted_clusters(events: sr.Events) -> sr.Table:
    """Return each event's valid clusters by falling ET.

    Three columns are added: `et`, the `index` that the cluster has within its event in the file, and `source`, its
    row in `events["clusters"]`.
    """
    clusters = events["clusters"]
    largest_event = np.diff(clusters.offsets).max(initial=0)
    if largest_event > MAX_CLUSTERS:
        cause = f"One event has {largest_event:,} clusters; the limit is {MAX_CLUSTERS:,}."
        raise sr.DataError(cause, "Check that the layout names the clusters' branches, and not the hits'.")
    numbered = clusters.with_columns(index=clusters.positions, source=np.arange(clusters.size))
    valid = numbered.where(sr.usable(clusters))
    valid = valid.with_columns(et=valid["energy"] / np.cosh(valid["eta"]))
    return valid.sorted(-valid["et"], valid["eta"], valid["phi"])


def select_around_seeds(clusters: sr.Table, seed_rows: sr.Array, *regions: Region) -> list[sr.Table]:
    """Return for each region a table of the clusters inside it, grouped by seed.

    A region chooses among a seed's neighbours. Those are the seed itself, which comes first, and the clusters of lower
    ET in the same barrel or endcap. Their table has these columns:

    - `cluster` and `seed`: rows of `clusters`. `isSeed` says whether they are the same.
    - `dEta` and `dPhi`: the cluster's offset from the seed. `dEta` is positive towards higher abs(eta).
    - `seedEta`, and the cluster's `energy`, `et`, `eta`, `phi` and `index`.

    Args:
        clusters: as `sorted_clusters` returns them.
        seed_rows: the rows of `clusters` that are seeds.
        regions: the areas to select.
    """
    end_of_event = clusters.offsets[clusters.owners[seed_rows] + 1]
    # The clusters are sorted by ET, so a seed is paired with every row from its own to the end of its event.
    pair_counts = end_of_event - seed_rows
    chunk_ends = np.arange(_PAIRS_AT_ONCE, pair_counts.sum(), _PAIRS_AT_ONCE)
    chunk_edges = [0, *np.searchsorted(np.cumsum(pair_counts), chunk_ends), len(seed_rows)]

    chunks_by_region: list[list[sr.Table]] = [[] for _ in regions]
    for start, stop in itertools.pairwise(chunk_edges):
        neighbours = _neighbours(clusters, seed_rows[start:stop], pair_counts[start:stop])
        for chunks, region in zip(chunks_by_region, regions, strict=True):
            chunks.append(neighbours.where(region(neighbours)))
    return [sr.concatenate_tables(chunks) for chunks in chunks_by_region]


def _neighbours(clusters: sr.Table, seed_rows: sr.Array, pair_counts: sr.Array) -> sr.Table:
    """Pair each seed with `pair_counts` rows, starting with its own, and keep the pairs within `MAX_DISTANCE`."""
    eta, phi, iz = clusters["eta"], clusters["phi"], clusters["iz"]
    pairs = sr.Table({"seed": np.repeat(seed_rows, pair_counts)}, sr.offsets_of(pair_counts))
    pairs = pairs.with_columns(cluster=pairs["seed"] + pairs.positions)

    # The cut in phi removes most pairs, which makes the other cuts cheap.
    d_phi = sr.wrap(phi[pairs["cluster"]] - np.repeat(phi[seed_rows], pair_counts))
    pairs = pairs.with_columns(dPhi=d_phi).where(np.abs(d_phi) < MAX_DISTANCE)
    cluster, seed = pairs["cluster"], pairs["seed"]
    pairs = pairs.where((np.abs(eta[cluster] - eta[seed]) < MAX_DISTANCE) & (iz[cluster] == iz[seed]))

    cluster, seed = pairs["cluster"], pairs["seed"]
    columns = {
        "cluster": cluster,
        "seed": seed,
        "dEta": np.where(eta[seed] < 0, eta[seed] - eta[cluster], eta[cluster] - eta[seed]),
        "dPhi": pairs["dPhi"],
        "seedEta": eta[seed],
        "isSeed": cluster == seed,
    }
    columns |= {name: clusters[name][cluster] for name in ("energy", "et", "eta", "phi", "index")}
    return sr.Table(columns, pairs.offsets)


def sum_clusters(members: sr.Table) -> sr.Columns:
    """Return the `rawEnergy` of each group of clusters, and its energy-weighted `eta` and `phi`.

    The first cluster of a group is its seed.
    """
    group = members.owners
    raw_energy = members.sums(members["energy"])
    share = members["energy"] / raw_energy[group]
    # Phi is averaged as an offset from the seed, since a group may lie on both sides of phi = pi.
    seed_phi = members["phi"][members.offsets[group]]
    mean_offset = members.sums(share * sr.wrap(members["phi"] - seed_phi))
    return {
        "rawEnergy": raw_energy,
        "eta": members.sums(share * members["eta"]),
        "phi": sr.wrap(members.sums(share * seed_phi) + mean_offset),
    }
