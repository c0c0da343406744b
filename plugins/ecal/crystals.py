"""Hits in coordinates that the detector's symmetries leave alone."""

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.faults import with_invalid_links
from scouting_sr.plugins.ecal.fields import sound_links

_INDICES = ("ieta", "iphi", "iz")
MOST_HITS = 200


class Crystal(sr.Fields):
    energy: float = sr.field("GeV", "The part of the hit's energy that belongs here", input=sr.Log())
    share: float = sr.field("", "That energy over the whole", input=sr.Log1p(scale=0.1))
    outward: float = sr.field("", "Crystals from the peak, towards higher abs(eta)", input=sr.Log1p(scale=2))
    along: float = sr.field("", "Crystals from the peak, towards higher phi", input=sr.Log1p(scale=2))
    etaCrack: float = sr.field("", "0.5 over the crystals to the nearest crack in eta, signed", input=sr.Linear())
    phiCrack: float = sr.field("", "The same in phi", input=sr.Linear())


class Grid(sr.Part):
    """The barrel's cracks. The defaults are CMS's."""

    eta_cracks: tuple[int, ...] = Field((0, 25, 45, 65, 85), min_length=1)
    """A crack follows each of these abs(ieta)."""
    phi_period: int = Field(20, ge=1)
    phi_crystals: int = Field(360, ge=1)

    def placed(self, hits: sr.Table, peaks: sr.Columns, eta: sr.Array, phi: sr.Array) -> sr.Columns:
        """The fields of `Crystal`, for groups of hits with these peak crystals and directions.

        Mirroring z changes none of them, nor does a turn by a supermodule, or by a quarter in an endcap.
        """
        owners = hits.owners
        ieta, iphi, barrel = hits["ieta"], hits["iphi"], hits["iz"] == 0
        side, centre = np.where(eta < 0, -1, 1)[owners], {name: peaks[name][owners] for name in _INDICES}
        ring = (ieta - 0.5 * np.sign(ieta)) * side
        half = self.phi_crystals / 2
        quarter = np.rint(phi / (np.pi / 2)) * (np.pi / 2)
        cosine, sine = np.rint(np.cos(quarter))[owners], np.rint(np.sin(quarter))[owners]
        d_x, d_y = ieta - centre["ieta"], iphi - centre["iphi"]
        cracks = np.unique([self.eta_cracks, np.negative(self.eta_cracks)])
        to_eta = ring - cracks[np.searchsorted((cracks[1:] + cracks[:-1]) / 2, ring)]
        to_phi = (iphi - 0.5 + self.phi_period / 2) % self.phi_period - self.phi_period / 2
        columns = {
            "energy": hits["energy"],
            "share": hits["energy"] / hits.sums(hits["energy"])[owners],
            "outward": np.where(
                barrel, ring - (centre["ieta"] - 0.5 * np.sign(centre["ieta"])) * side, -cosine * d_x - sine * d_y
            ),
            "along": np.where(barrel, (d_y + half) % self.phi_crystals - half, cosine * d_y - sine * d_x),
            "etaCrack": barrel * _closeness(to_eta),
            "phiCrack": barrel * _closeness(to_phi),
        }
        return {name: np.asarray(column, np.float32) for name, column in columns.items()}


def _closeness(crystals: sr.Array) -> sr.Array:
    return np.asarray(np.copysign(0.5, crystals) / np.maximum(np.abs(crystals), 0.5))


def hardest_first(hits: sr.Table) -> sr.Table:
    return hits.sorted(-hits["energy"], hits["ieta"], hits["iphi"])


def hits_of(clusters: sr.Table, events: sr.Events) -> tuple[sr.Table, sr.Array]:
    """The hits of each ranked cluster, hardest first, and whether anything is wrong with them."""
    links, hits = sr.Table(sound_links(events)), events["hits"]
    rank = np.full(events["clusters"].size, -1)
    rank[clusters["source"]] = np.arange(clusters.size)
    links = links.with_columns(rank=rank[links["cluster"]])
    links = links.where((links["rank"] >= 0) & (links["energy"] > 0))
    columns = {"hit": links["hit"], "energy": links["energy"]} | {name: hits[name][links["hit"]] for name in _INDICES}
    own = hardest_first(sr.Table.grouped(columns, links["rank"], clusters.size))
    faulty = own.sums(hits["flags"][own["hit"]]) + clusters["flags"] + (np.diff(own.offsets) == 0) > 0
    return own, faulty | with_invalid_links(events)[clusters["source"]]


def peaks_of(hits: sr.Table) -> sr.Columns:
    """The indices of each group's first crystal, or zeros if it has none."""
    return {name: hits.sums(hits[name] * (hits.positions == 0)) for name in _INDICES}
