"""ECAL reconstruction: superclustering with DeepSC or the Mustache, and energy regression with the DRN."""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.ecal.crystals import Grid
from scouting_sr.plugins.ecal.energy.showers import STAGE, Shower, Showers, WithSeeds
from scouting_sr.plugins.ecal.energy.task import EnergyRegression
from scouting_sr.plugins.ecal.rules import rules
from scouting_sr.plugins.ecal.seeds import Seeded
from scouting_sr.plugins.ecal.simulation import ShowerSimulator
from scouting_sr.plugins.ecal.supercluster.cascade import Cascade
from scouting_sr.plugins.ecal.supercluster.task import Superclustering
from scouting_sr.plugins.ecal.supercluster.windows import WINDOW, Mustaches, Windows

SUPERCLUSTER = sr.ObjectType(
    name=STAGE,
    collection="SRSuperCluster",
    description="ECAL superclusters with their energy and flavour, by DeepSC",
    fields=WINDOW,
    build=Windows(),
    rules=rules(Grid()),
    task=Superclustering(),
    finalise=Cascade(),
    axes=("seedEt", "absEta", "rho"),
    layouts=Path(__file__).parent / "layouts",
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
    needs=(STAGE,),
    stands_alone=True,
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    return [SUPERCLUSTER, ECAL_ENERGY, MUSTACHE, MUSTACHE_RUN2]
