"""The features of single tracks that can be worked out by hand."""

import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.plugins.lepton_id.electrons import ElectronFeatures
from scouting_sr.plugins.lepton_id.muons import MuonFeatures

pytestmark = pytest.mark.quick

STATION_Z = {2: 15_000, 3: 16_000, 4: 17_000, 5: 18_000}


def features_of(builder, track, **deposits):
    """Return the features of one track. A deposit column may be one value for all."""
    columns = np.broadcast_arrays(*(np.array(values, float) for values in deposits.values()))
    table = sr.Table(dict(zip(deposits, columns, strict=True)), np.array([0, len(columns[0])]))
    found = builder.compute({name: np.array([value], float) for name, value in track.items()}, table)
    return {name: values.item() for name, values in found.items()}


def muon_features(p, stations, x=0):
    track = {"p": p, "x": 0, "y": 0, "z": 9000, "tx": 0, "ty": 0, "tyVelo": 0.01}
    z = [STATION_Z[station] for station in stations]
    return features_of(MuonFeatures(), track, x=x, y=0, z=z, padX=12**0.5, padY=1, station=stations)


@pytest.mark.parametrize(
    ("p", "stations", "expected"),
    [
        (6, [2, 3], True),
        (6, [2, 4, 5], False),
        (7, [2, 3], False),
        (10, [2, 3, 5], True),
        (11, [2, 3, 5], False),
        (11, [2, 3, 4, 5], True),
    ],
)
def test_is_muon_wants_the_stations_that_the_momentum_reaches(p, stations, expected):
    assert muon_features(p, stations)["isMuon"] is expected


def test_scattering_explains_residuals_less_the_higher_the_momentum():
    slow, fast = (muon_features(p, [2, 3, 4, 5], x=[1, 2, 3, 4]) for p in (12, 1e9))
    assert slow["d2"] == fast["d2"] == pytest.approx((1 + 4 + 9 + 16) / 4)
    assert fast["chi2corr"] == pytest.approx(fast["d2"])
    assert slow["chi2corr"] < 0.01 * fast["chi2corr"]
    assert [slow["dtxSciFi"], slow["dtySciFi"], slow["dtyVelo"]] == pytest.approx([0.001, 0, -0.01])


def test_the_shower_moments_are_the_weighted_covariance_of_the_positive_cells():
    x, y, energy = [0, 40, 40, 0], [0, 0, 40, 40], [6, 3, 1, -0.5]
    track = {"p": 20, "x": 5, "y": 1}
    found = features_of(ElectronFeatures(), track, x=x, y=y, width=40, energy=energy, crossed=[1, 0, 0, 1], inBlock=1)
    covariance = np.cov(x[:3], y[:3], aweights=energy[:3], ddof=0)
    assert found == pytest.approx(
        {
            "eOverP": 5.5 / 20,
            "eOverP3x3": 10 / 20,
            "d2": ((16 - 5) ** 2 + (4 - 1) ** 2) / 40**2,
            "sxx": covariance[0, 0] / 40**2,
            "syy": covariance[1, 1] / 40**2,
            "sxy": covariance[0, 1],
        }
    )


def test_the_plugin_announces_its_layout():
    (plugin,) = Registry().providers("muon_id")
    assert [path.name for folder in plugin.layouts for path in folder.glob("*.toml")] == ["lepton.toml"]
