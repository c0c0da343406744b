"""The hits of a cluster, in coordinates that do not change under the detector's symmetries.

The builders `Windows` and `Showers` use this module to make the per-hit inputs of their networks. A hit is one crystal
with energy, and a link gives a fraction of a hit to a cluster. An `sr.Table` holds flat columns whose rows are grouped,
for example hits by cluster. `owners` is each row's group, `positions` its place within the group, and `sums` adds up
over each group.
"""

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.links import may_have_invalid_link, valid_links

MAX_HITS = 200
"""A network sees at most this many hits of a cluster or shower, those with the most energy."""

_INDICES = ("ieta", "iphi", "iz")


class Crystal(sr.Fields):
    """A hit as a network sees it. The peak is the hit with the most energy in its cluster or shower.

    `outward` and `along` are the hit's offsets from the peak in eta and phi, counted in crystals. `etaCrack` and
    `phiCrack` are 1 or -1 next to a gap between modules, and fall as 1 / distance.
    """

    energy: float = sr.field("GeV", "The part of the hit's energy that belongs here", input=sr.Log())
    share: float = sr.field("", "That energy over the whole", input=sr.Log1p(scale=0.1))
    outward: float = sr.field("", "Crystals from the peak, towards higher abs(eta)", input=sr.Log1p(scale=2))
    along: float = sr.field("", "Crystals from the peak, towards higher phi", input=sr.Log1p(scale=2))
    etaCrack: float = sr.field("", "0.5 over the crystals to the nearest crack in eta, signed", input=sr.Linear())
    phiCrack: float = sr.field("", "The same in phi", input=sr.Linear())


class Grid(sr.Part):
    """The barrel's crystals, and the cracks between its modules. The defaults are those of CMS."""

    eta_cracks: tuple[int, ...] = Field((0, 25, 45, 65, 85), min_length=1)
    """A crack follows each of these values of abs(ieta)."""
    phi_period: int = Field(20, ge=1)
    """The number of crystals from one crack in phi to the next, which is the width of a supermodule."""
    phi_crystals: int = Field(360, ge=1)
    """The number of crystals in one ring."""

    def crystal_features(self, hits: sr.Table, eta: sr.Array, phi: sr.Array) -> sr.Columns:
        """Return the fields of `Crystal` for each hit.

        A mirror in z changes none of them. Nor does a rotation by one supermodule, or by 90 degrees in an endcap.

        Args:
            hits: `ieta`, `iphi` and `iz` with the `energy`, grouped by cluster or shower, with the peak first.
            eta: the pseudorapidity of each group.
            phi: the azimuth of each group, in radians.
        """
        group = hits.owners
        peak_row = hits.offsets[group]
        peak_ieta = hits["ieta"][peak_row].astype(float)
        d_ieta = hits["ieta"] - peak_ieta
        d_iphi = hits["iphi"] - hits["iphi"][peak_row].astype(float)

        z_sign = np.where(eta < 0, -1, 1)[group]
        ring = _ring_centre(hits["ieta"]) * z_sign
        barrel_outward = ring - _ring_centre(peak_ieta) * z_sign
        half_ring = self.phi_crystals / 2
        barrel_along = (d_iphi + half_ring) % self.phi_crystals - half_ring

        # An endcap's indices are x and y, so they are rotated by the multiple of 90 degrees that is nearest to phi.
        rotation = np.rint(phi / (np.pi / 2)) * (np.pi / 2)
        cosine = np.rint(np.cos(rotation))[group]
        sine = np.rint(np.sin(rotation))[group]
        endcap_outward = -cosine * d_ieta - sine * d_iphi
        endcap_along = cosine * d_iphi - sine * d_ieta

        in_barrel = hits["iz"] == 0
        columns = {
            "energy": hits["energy"],
            "share": hits["energy"] / hits.sums(hits["energy"])[group],
            "outward": np.where(in_barrel, barrel_outward, endcap_outward),
            "along": np.where(in_barrel, barrel_along, endcap_along),
            "etaCrack": in_barrel * _closeness(self._distance_to_eta_crack(ring)),
            "phiCrack": in_barrel * _closeness(self._distance_to_phi_crack(hits["iphi"])),
        }
        return {name: np.asarray(column, np.float32) for name, column in columns.items()}

    def _distance_to_eta_crack(self, ring: sr.Array) -> sr.Array:
        """Return the signed distance from the nearest crack in eta, in crystals."""
        cracks = np.unique([self.eta_cracks, np.negative(self.eta_cracks)])
        midpoints = (cracks[1:] + cracks[:-1]) / 2
        return np.asarray(ring - cracks[np.searchsorted(midpoints, ring)])

    def _distance_to_phi_crack(self, iphi: sr.Array) -> sr.Array:
        """Return the signed distance from the nearest crack in phi, in crystals."""
        half_period = self.phi_period / 2
        return (iphi - 0.5 + half_period) % self.phi_period - half_period


def _ring_centre(ieta: sr.Array) -> sr.Array:
    """Return the distance of a ring's centre from eta = 0, in crystals. Unlike `ieta`, it has no gap at 0."""
    return np.asarray(ieta - 0.5 * np.sign(ieta))


def _closeness(distance: sr.Array) -> sr.Array:
    """Return 1 or -1 for the crystals on either side of a crack, and less for those further away."""
    return np.asarray(np.copysign(0.5, distance) / np.maximum(np.abs(distance), 0.5))


def hardest_first(hits: sr.Table) -> sr.Table:
    """Sort each group's hits by falling energy. The indices break ties, so the order in the file does not matter."""
    return hits.sorted(-hits["energy"], hits["ieta"], hits["iphi"])


def hits_by_cluster(clusters: sr.Table, events: sr.Events) -> tuple[sr.Table, sr.Array]:
    """Return the hits of each cluster by falling energy, and for each cluster whether they are faulty.

    They are faulty if there are none, or if the cluster, a hit or a link is flagged.

    Args:
        clusters: as `sorted_clusters` returns them.
        events: the tables that were read.
    """
    all_hits = events["hits"]
    sorted_row = np.full(events["clusters"].size, -1)
    sorted_row[clusters["source"]] = np.arange(clusters.size)
    links = valid_links(events)
    links = links.with_columns(cluster=sorted_row[links["cluster"]])
    links = links.where((links["cluster"] >= 0) & (links["energy"] > 0))

    columns = {"hit": links["hit"], "energy": links["energy"]}
    columns |= {name: all_hits[name][links["hit"]] for name in _INDICES}
    hits = hardest_first(sr.Table.grouped(columns, links["cluster"], clusters.size))

    has_flagged_hit = hits.sums(all_hits["flags"][hits["hit"]]) > 0
    has_no_hit = np.diff(hits.offsets) == 0
    has_invalid_link = may_have_invalid_link(events)[clusters["source"]]
    return hits, has_flagged_hit | has_no_hit | has_invalid_link | (clusters["flags"] > 0)
