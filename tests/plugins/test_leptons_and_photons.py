"""What electrons, photons, muons and taus read from ScoutingNano and from NanoAOD's generator collections."""

import itertools

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.plugins.electron import ELECTRON
from support.files import cut_flow, flat, manifest, only, pairs, read, without, write
from support.soft_electrons import as_events, bending, electrons, wrapped

pytestmark = pytest.mark.quick

SIZE = 300


def named(collection, **columns):
    """Return flat branches. A single number stands for every row."""
    full = {name: np.broadcast_to(values, SIZE) for name, values in columns.items()}
    return {f"{collection}_{name}": x.astype("f4" if x.dtype.kind == "f" else "i4") for name, x in full.items()}


def kinematics():
    rng = np.random.default_rng(0)
    return {"pt": rng.uniform(5, 50, SIZE), "eta": rng.uniform(-2.4, 2.4, SIZE), "phi": rng.uniform(-3, 3, SIZE)}


def fields_of(name, columns, **options):
    """Prepare a file of these flat branches, and return its pairs in the order of the rows. None may be at fault."""
    run = sr.prepare(name, write("monitor.root", as_events(columns)), **options)
    assert not cut_flow(run)["cautions"].get("BAD_INPUT")
    found = pairs(run)
    assert len(found["pt"]) == SIZE
    return {field: values[np.argsort(found["meta.entry"])] for field, values in found.items()}


def assert_fields(found, **expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=2e-6, err_msg=name)


@pytest.mark.parametrize("name", ["electron", "photon"])
def test_the_shower_of_2024(name):
    collection, axes = name.title(), kinematics()
    energy, is_odd = axes["pt"] * np.cosh(axes["eta"]), np.arange(SIZE) % 2 == 1
    stored = {"r9": 2.6, "sMin": 0.0, "sMaj": 2.2, "nClusters": 2, "nCrystals": 31, "sigmaIetaIeta": 0.01}
    energies = {"rawEnergy": 0.9 * energy, "preshowerEnergy": 0.05 * energy}
    energies["corrEcalEnergyError"] = np.where(is_odd, -1, 0.02 * energy)
    columns = named(f"Scouting{collection}", **axes, **stored, **energies, hOverE=np.where(is_odd, 999, 0.1))
    found = fields_of(name, columns | named(collection, **axes, sieie=0.009, hoe=0.07))
    assert_fields(found, **stored, rawShare=0.9, preshowerShare=0.05, hOverE=np.where(is_odd, np.nan, 0.1))
    assert_fields(found, relativeEnergyError=np.where(is_odd, np.nan, 0.02))
    assert_fields(found, **{"label.sigmaIetaIeta": 0.009, "label.hOverE": 0.07})


def test_the_best_track_is_compared_with_the_supercluster():
    columns = electrons(SIZE, seed=0)
    found = fields_of("electron", columns)
    cluster = {name: columns[f"ScoutingElectron_{name}"].astype(float) for name in ("pt", "eta", "phi", "ooEMOop")}
    track = {key.split("_")[2]: values.astype(float) for key, values in only(columns, "*_bestTrack_*").items()}
    has_track, energy = track["pt"] < 1e9, cluster["pt"] * np.cosh(cluster["eta"])
    with_track = {
        "charge": track["charge"],
        "scDPhi": wrapped(cluster["phi"] - track["phi"]),
        "trackLogRatio": np.log(track["pt"] / cluster["pt"]),
        "trackDEta": track["eta"] - cluster["eta"],
        "modeLogRatio": np.log(track["pMode"] / energy),
        "modeDEta": track["etaMode"] - track["eta"],
        "modeDPhi": wrapped(track["phiMode"] - track["phi"]),
        "modeError": track["qoverpModeError"] * track["pMode"],
    }
    assert_fields(found, **{name: np.where(has_track, values, 0) for name, values in with_track.items()})
    assert_fields(found, scPhi=cluster["phi"], eOverPMismatch=cluster["ooEMOop"] * energy)
    assert_fields(found, hasTrack=has_track, fbrem=columns["ScoutingElectron_trackfbrem"])


def test_the_papers_electron_gets_no_new_input_or_target():
    found = fields_of("electron", electrons(SIZE, seed=0), config="paper")
    assert not found.keys() & {"r9", "fbrem", "hasTrack", "trackDEta", "label.hOverE", "label.sigmaIetaIeta"}
    assert list(ELECTRON.variant("paper").task.targets) == ["energy", "ecalIso", "dEtaIn", "dPhiIn", "eta", "phi"]


def test_a_displaced_muons_hits_and_track():
    axes = kinematics()
    errors = {"qoverp": 0.002, "lambda": 0.0004, "phi": 0.0006, "dxy": 0.003, "dsz": 0.005}
    correlations = dict(zip(itertools.combinations(errors, 2), np.linspace(-0.9, 0.9, 10), strict=True))
    track = {f"{a}_{b}_cov": value * errors[a] * errors[b] for (a, b), value in correlations.items()}
    track |= {f"{name}Error": value for name, value in errors.items()}
    track |= {"pt": 2 * axes["pt"], "qoverp": -0.1, "chi2": 30.0, "ndof": 20.0, "dxy": 24.0, "dz": -85.0}
    columns = named("ScoutingMuonNoVtx", **axes, type=12, nValidPixelHits=0, nRecoMuonMatchedStations=3)
    found = fields_of("muon", columns | named("ScoutingMuonNoVtx_trk", **track) | named("Muon", **axes))
    assert_fields(found, isGlobal=0, isTracker=1, isStandAlone=1, nPixelHits=0, nStations=3, dxy=24, dz=-85)
    assert_fields(found, trackChi2=1.5, trackLogRatio=np.log(2), relativePError=0.02, dxyError=0.003)
    by_lower_case = {name.lower(): values for name, values in found.items()}
    assert_fields(by_lower_case, **{f"corr{a}{b}": value for (a, b), value in correlations.items()})


@pytest.mark.parametrize(
    ("name", "code", "source", "target"),
    [
        (name, code, source, target)
        for name, code, sources, targets in [
            ("electron", 11, ["ScoutingElectron", "TrigObj"], ["GenPart", "GenDressedLepton"]),
            ("photon", 22, ["ScoutingPhoton", "TrigObj"], ["GenPart", "GenIsolatedPhoton"]),
            ("muon", 13, ["ScoutingMuonVtx", "TrigObj"], ["GenPart"]),
            ("tau", 15, ["TrigObj"], ["GenVisTau"]),
        ]
        for source, target in itertools.product(sources, targets)
    ],
)
def test_a_generator_collection_is_the_target_only_on_request(name, code, source, target):
    true = kinematics()
    sign = np.where(np.arange(SIZE) % 2, 1, -1 if code != 22 else 1)
    online = true | {"pt": 0.9 * true["pt"], "eta": true["eta"] + 0.01}
    if name == "electron":
        # Both the vertex at 15 cm and the bending move many superclusters by more than the matching radius.
        radius = np.minimum(129, 317 / np.abs(np.sinh(true["eta"])))
        online["eta"] = np.arcsinh(np.sinh(true["eta"]) + 15 / radius)
        online["phi"] = wrapped(true["phi"] + sign * bending(true["pt"], true["eta"]))
    events = as_events(named(source, **online, id=code)) | {"GenVtx_z": np.full(SIZE, 15, "f4")}

    # The first row is the partner. The others lie at the online object, and are of the wrong kind or not final.
    rows = [named(target, **true, pdgId=sign * code, status=1)]
    if target in ("GenPart", "GenDressedLepton"):
        rows.append(named(target, **online | {"pt": 900.0}, pdgId=211 if target == "GenPart" else 13, status=1))
    if target == "GenPart":
        rows.append(named(target, **online | {"pt": 900.0}, pdgId=code, status=23))
    events |= {key: ak.from_regular(np.column_stack([row[key] for row in rows])) for key in rows[0]}
    path = write("simulation.root", events)

    with pytest.raises(sr.DataError, match="has no offline"):
        sr.prepare(name, path, out="default")
    run = sr.prepare(name, path, target=target)
    found = pairs(run)
    assert len(found["pt"]) == SIZE
    assert_fields(found, **{f"label.{field}": values[found["meta.entry"]] for field, values in true.items()})
    assert "generator" in manifest(run)["origin"]["truth"]["tables"]["offline"]["meaning"]


@pytest.mark.parametrize("name", ["Electron", "Photon"])
def test_the_toy_trigger_overstates_the_shower_width_and_h_over_e_has_its_zeros(name):
    toy = read(sr.simulate(name.lower(), "toy.root", events=300))
    found = pairs(sr.prepare(name.lower(), write("plain.root", without(toy, "HLTCand_*", "HLTPixelTrack_*"))))
    assert np.median(found["sigmaIetaIeta"] / found["label.sigmaIetaIeta"]) > 1.02
    assert np.array_equal(found["hOverE"] != found["label.hOverE"], found["hOverE"] > 0)
    assert flat(toy[f"{name}_hOverE"]).min() == 0
