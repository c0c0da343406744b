"""The tables that the ECAL object types read from a file, and their fields.

Each class declares the columns of one table, and layouts/ecal.toml says which branch holds each. `sr.field` takes the
unit, a description and the valid range. Many values above `usual` suggest a wrong unit. A `formula` computes a field
that the file lacks, and `row_of` names the table that an index points into.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

import scouting_sr as sr

# PDG codes without their sign. A jet has none, and gets 0.
PHOTON = 22
ELECTRON = 11
JET = 0
FLAVOURS = {"photon": PHOTON, "electron": ELECTRON, "jet": JET}

BARREL_ETA = 1.479
"""The abs(eta) at which the barrel ends and the endcaps begin."""

FRACTION_TOLERANCE = 0.02
"""The relative rounding error that is allowed in the fractions of hits, and in their sums."""


class Cluster(sr.Fields):
    """A particle-flow cluster: a local maximum of energy with its share of the crystals around it."""

    energy: float = sr.field("GeV", "Uncalibrated energy", gt=0, le=14_000, usual=1000, required=True)
    eta: float = sr.field("", "Pseudorapidity, seen from the origin", ge=-5, le=5, required=True)
    phi: float = sr.angle(required=True)
    iz: int = sr.field(
        "",
        "0 in the barrel, -1 or 1 in an endcap",
        ge=-1,
        le=1,
        dtype="int32",
        required=True,
        formula=f"sign(eta) * (abs(eta) > {BARREL_ETA})",
    )
    leakage: float = sr.field("", "Energy behind the calorimeter over the cluster's", ge=0)


class Hit(sr.Fields):
    """One crystal with energy above its threshold."""

    ieta: int = sr.field("", "Barrel: ring, without 0. Endcap: ix", ge=-1000, le=1000, dtype="int32", required=True)
    iphi: int = sr.field(
        "",
        "Barrel: from 1 at a supermodule's edge, rising with phi. Endcap: iy",
        ge=1,
        le=1000,
        dtype="int32",
        required=True,
    )
    iz: int = sr.field("", "0 in the barrel, -1 or 1 in an endcap", ge=-1, le=1, dtype="int32", required=True)
    energy: float = sr.field("GeV", "Energy of the whole crystal", gt=0, le=14_000, usual=1000, required=True)


class Link(sr.Fields):
    """The fraction of one hit's energy that belongs to one cluster."""

    cluster: int = sr.field("", "Row of the cluster", ge=0, dtype="int32", required=True, row_of="clusters")
    hit: int = sr.field("", "Row of the hit", ge=0, dtype="int32", required=True, row_of="hits")
    fraction: float = sr.field("", "The cluster's share of the hit", ge=0, le=1 + FRACTION_TOLERANCE, required=True)


class Generated(sr.Fields):
    """A generated particle."""

    energy: float = sr.field("GeV", "Energy at the vertex", gt=0, le=14_000, usual=3000, required=True)
    eta: float = sr.field("", "Pseudorapidity at the vertex", ge=-10, le=10, required=True)
    phi: float = sr.angle(required=True)
    flavour: int = sr.field("", "22 for a photon, 11 or -11 for an electron, 0 for a jet", dtype="int32", required=True)
    pt: float = sr.field("GeV", "Transverse momentum", gt=0, required=True, formula="energy / cosh(eta)")
    simEnergy: float = sr.field("GeV", "Its deposit in all live crystals", ge=0, le=14_000, usual=3000, required=True)
    pileup: int = sr.field("", "Number of overlaid collisions", ge=0, dtype="int32")


class ClusterTruth(sr.Fields):
    """What the simulation knows about a cluster. There is one row for each cluster."""

    isSignal: int = sr.field(
        "", "Whether the cluster is a generated particle's", ge=0, le=1, dtype="int32", required=True
    )
    simEnergy: float = sr.field("GeV", "The particle's deposit in the cluster", ge=0, le=14_000, usual=1000)


# The reconstructed tables give the inputs of the networks. The truth tables give only the training labels.
RECO_TABLES = {"clusters": Cluster.specs(), "hits": Hit.specs(), "links": Link.specs()}
TRUTH_TABLES = {"generated": Generated.specs(), "cluster_truth": ClusterTruth.specs()}
