"""ECAL reconstruction: superclustering with DeepSC or the Mustache, and energy regression with the DRN.

The methods are those of "Machine Learning Techniques for Calorimetry". A file holds crystal hits, and particle-flow
clusters that share them out. Every cluster above a threshold in ET is a seed, and each object grows from one seed.

- `supercluster/` chooses the clusters that belong to a seed.
- `energy/` measures a supercluster's energy from its hits.
- `simulation/` simulates showers, and `review/` holds what the two reports share.

DeepSC is a graph network that picks the clusters of a supercluster, and the Mustache is the geometric algorithm of CMS
for the same job. The DRN is the Dynamic Reduction Network.

This module declares the four object types. In each, `build` makes the objects from clusters and hits, `rules` check the
input files, `task` says what is learned, and `finalise` makes the output collections of each event.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.ecal.crystals import Grid
from scouting_sr.plugins.ecal.energy.showers import SUPERCLUSTER_TYPE, Shower, Showers, WithSeeds
from scouting_sr.plugins.ecal.energy.task import EnergyRegression
from scouting_sr.plugins.ecal.rules import rules
from scouting_sr.plugins.ecal.seeds import Seeded
from scouting_sr.plugins.ecal.simulation import ShowerSimulator
from scouting_sr.plugins.ecal.supercluster.cascade import Cascade
from scouting_sr.plugins.ecal.supercluster.task import Superclustering
from scouting_sr.plugins.ecal.supercluster.windows import WINDOW, Mustaches, Windows

LAYOUTS = Path(__file__).parent / "layouts"

SUPERCLUSTER = sr.ObjectType(
    name=SUPERCLUSTER_TYPE,
    collection="SRSuperCluster",
    description="ECAL superclusters with their energy and flavour, by DeepSC",
    fields=WINDOW,
    build=Windows(),
    rules=rules(Grid()),
    task=Superclustering(),
    finalise=Cascade(),
    axes=("seedEt", "absEta", "rho"),
    layouts=LAYOUTS,
    simulator=ShowerSimulator(),
)

MUSTACHE = SUPERCLUSTER.replace(
    name="mustache",
    description="ECAL superclusters by the Mustache of Run 3. It needs no training",
    fields=Seeded,
    build=Mustaches(),
    rules=(),
    task=sr.Fixed(),
    finalise=Cascade(learned=False),
)
MUSTACHE_RUN2 = MUSTACHE.replace(
    name="mustache_run2", description="The same with the parameters of Run 2", build=Mustaches(tuning="run2")
)

ECAL_ENERGY = SUPERCLUSTER.replace(
    name="ecal_energy",
    collection="SRShower",
    description="The energy of ECAL superclusters from their hits, by a Dynamic Reduction Network",
    fields=Shower,
    build=Showers(),
    selection="hits > 0",
    task=EnergyRegression(),
    finalise=WithSeeds(),
    # This type uses the superclusters of a `supercluster` model if there is one, and otherwise those of the Mustache.
    needs=(SUPERCLUSTER_TYPE,),
    stands_alone=True,
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the two learned types and the two fixed algorithms."""
    return [SUPERCLUSTER, ECAL_ENERGY, MUSTACHE, MUSTACHE_RUN2]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of the layout `ecal`, the TOML file that says which branch holds each field."""
    return [LAYOUTS]
