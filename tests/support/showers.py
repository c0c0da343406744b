"""Hand-made calorimeter events, and the Mustache as a plain loop."""

import math

import awkward as ak
import numpy as np

RUN3 = [
    (1.479, 0.0280506, 0.946048, -0.101172, 0.432767, 0.14, 0.60),
    (1.75, 0.0497038, 0.975707, -0.18149, 0.431729, 0.14, 0.55),
    (2.0, 0.05643, 1.60429, -0.642352, 0.458106, 0.12, 0.45),
    (9.0, 0.0928887, 1.22321, -0.260256, 0.345852, 0.12, 0.30),
]


def in_mustache(seed, cluster):
    """Return whether the Mustache of Run 3 accepts a cluster. Both arguments are (energy, eta, phi)."""
    (_, eta0, phi0), (energy, eta, phi) = seed, cluster
    d_phi, d_eta = math.remainder(phi - phi0, math.tau), (eta - eta0) * (-1 if eta0 < 0 else 1)
    if math.log10(energy) <= -1.1:
        return False
    s = eta0 * math.sin(eta0)
    b = ((0.000699995 + 0.00681785) * s + (-0.00554331 + 0.00239516) / math.sqrt(math.log10(energy) + 1.1)) / 2
    up, low = (
        max(0, c / (1 - 4 * c * abs(b))) * d_phi**2
        for c in (np.polyval([-0.107537, 0.590969, -0.076494], s), np.polyval([-0.0268843, 0.147742, -0.0191235], s))
    )
    _, y, height, x, w, least, most = next(row for row in RUN3 if abs(eta0) < row[0])
    limit = min(max(y + height / (1 + math.exp((math.log10(energy / math.cosh(eta)) - x) / w)), least), most)
    return low + min(-b, -0.0087) < d_eta < up + max(b, 0.0087) + 0.0087 and abs(d_phi) < limit


def mustache_loop(clusters):
    """Return the rows of each supercluster, hardest seed first, from the (energy, eta, phi) of each cluster."""

    def et(row):
        return clusters[row][0] / math.cosh(clusters[row][1])

    def part(row):
        return math.copysign(abs(clusters[row][1]) > 1.479, clusters[row][1])

    free = sorted(range(len(clusters)), key=lambda row: (-et(row), *clusters[row][1:]))
    superclusters = []
    while free and et(free[0]) > 1:
        seed, *rest = free
        superclusters.append(
            [seed] + [row for row in rest if part(row) == part(seed) and in_mustache(clusters[seed], clusters[row])]
        )
        free = [row for row in rest if row not in superclusters[-1]]
    return superclusters


def barrel_events(*events):
    """Return a file's branches. Each event lists its clusters, and each cluster its hits as (ieta, iphi, energy)."""
    rows = []
    for number, clusters in enumerate(events, 1):
        hits = [hit for cluster in clusters for hit in cluster]
        rows.append(
            {
                "Cluster_energy": [sum(hit[2] for hit in cluster) for cluster in clusters],
                "Cluster_eta": [(c[0][0] - math.copysign(0.5, c[0][0])) * 0.0174 for c in clusters],
                "Cluster_phi": [(c[0][1] - 0.5) / 360 * math.tau - math.pi for c in clusters],
                "Cluster_iz": [0] * len(clusters),
                **{f"Hit_{name}": [hit[n] for hit in hits] for n, name in enumerate(("ieta", "iphi", "energy"))},
                "Hit_iz": [0] * len(hits),
                "ClusterHit_clusterIdx": [n for n, cluster in enumerate(clusters) for _ in cluster],
                "ClusterHit_hitIdx": list(range(len(hits))),
                "ClusterHit_fraction": [1.0] * len(hits),
                "run": 1,
                "luminosityBlock": 1,
                "event": number,
                "rho": 65.0,
                "hOverE": 0.01,
            }
        )
    array = ak.Array(rows)
    return {name: ak.values_astype(array[name], "f4") if array[name].ndim > 1 else array[name] for name in array.fields}
