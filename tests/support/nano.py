"""Toy events under the names and habits of CMS's NanoAOD flavours."""

import awkward as ak
import numpy as np

from support.files import IDS, only

HUGE = np.float32(3.4028235e38)


def renamed(events, old, new, **fields):
    return {f"{new}_{name}": events[f"{old}_{field}"] for name, field in fields.items()}


def same(events, old, new, fields):
    return renamed(events, old, new, **{name: name for name in fields.split()})


def offline(events):
    """Jets with a 25% energy correction, and electrons with no supercluster phi."""
    zero = ak.zeros_like(events["Jet_pt"])
    return {
        **only(events, *IDS, "Jet_eta", "Jet_phi", "Electron_pt", "Electron_eta", "Electron_phi", "Electron_charge"),
        **renamed(events, "Jet", "Jet", chHEF="chargedEF", neHEF="neutralEF", neEmEF="photonEF"),
        "Jet_pt": events["Jet_pt"] * 1.25,
        "Jet_mass": events["Jet_mass"] * 1.25,
        "Jet_rawFactor": zero + 0.2,
        "Jet_chEmEF": zero,
        "Jet_muEF": zero,
        "Electron_deltaEtaSC": events["Electron_scEta"] - events["Electron_eta"],
        "Electron_dr03EcalRecHitSumEt": events["Electron_ecalIso"] * (events["Electron_pt"] > 35),
        "Electron_DeltaEtaInSC": events["Electron_dEtaIn"],
        "Rho_fixedGridRhoFastjetAll": events["HLT_rho"],
    }


def scouting(events, *, first_generation=False):
    """The first vertex is 2 cm from the origin, and a tenth of the photon energy is in the forward calorimeter."""
    energy, zero = events["HLTJet_pt"] * np.cosh(events["HLTJet_eta"]), ak.zeros_like(events["HLTJet_pt"])
    none = ak.zeros_like(events["HLTJet_nCharged"])
    vertices = ak.unflatten(np.zeros(ak.sum(events["HLT_nVertices"]), "f4"), events["HLT_nVertices"])
    shared = {
        **only(events, *IDS),
        **same(events, "HLTElectron", "ScoutingElectron", "sigmaIetaIeta hOverE ecalIso hcalIso trackIso"),
        **renamed(events, "HLTElectron", "ScoutingElectron", eta="scEta", phi="scPhi", missingHits="nLostHits"),
        "ScoutingElectron_pt": events["HLTElectron_energy"] / np.cosh(events["HLTElectron_scEta"]),
        "ScoutingElectron_dEtaIn": abs(events["HLTElectron_dEtaIn"]),
        "ScoutingElectron_dPhiIn": abs(events["HLTElectron_dPhiIn"]),
        **{f"ScoutingPrimaryVertex_{axis}": vertices + 2 * (axis == "z") for axis in "xyz"},
        **same(events, "HLTPixelTrack", "ScoutingTrack", "pt eta phi dxy"),
        "ScoutingTrack_dz": events["HLTPixelTrack_dz"] + 2,
        "ScoutingTrack_chi2": events["HLTPixelTrack_normChi2"] * 4,
        "ScoutingTrack_ndof": ak.full_like(events["HLTPixelTrack_pt"], 4),
    }
    candidates = "ScoutingParticle" if first_generation else "ScoutingPFCandidate"
    shared |= same(events, "HLTCand", candidates, "pt eta phi pdgId vertexIndex")
    shared |= renamed(events, "HLTCand", candidates, trkDz="dz", trkDxy="dxy", trkDzsig="dzSig", trkDxysig="dxySig")
    shared[f"{candidates}_trkNormchi2"] = ak.where(
        events["HLTCand_normChi2"] == 0, np.float32(1000), events["HLTCand_normChi2"]
    )
    clustered = "ScoutingJet" if first_generation else "ScoutingPFJetRecluster"
    shared |= same(events, "HLTJet", clustered, "eta phi mass") | {f"{clustered}_pt": events["HLTJet_pt"] * 0.9}
    shared |= renamed(events, "HLTJet", clustered, neHEF="neutralEF", nCh="nCharged")
    shared |= {f"{clustered}_{name}": none for name in ("nElectrons", "nMuons")}
    muons = 0.1 * events["HLTJet_chargedEF"]
    shared |= {f"{clustered}_chHEF": events["HLTJet_chargedEF"] - muons}
    if first_generation:
        shared |= {"ScoutingJet_chEmEF": muons, "ScoutingJet_muEmEF": muons, "ScoutingRho": events["HLT_rho"]}
        return shared | same(events, "HLTElectron", "ScoutingElectron", "d0 dz charge")
    tracked = events["HLTElectron_pt"] > 12
    for name, field in {"d0": "d0", "dz": "dz", "chi2overndf": "normChi2", "charge": "charge"}.items():
        sentinel = np.int32(2**31 - 1) if name == "charge" else HUGE
        shared[f"ScoutingElectron_bestTrack_{name}"] = ak.where(tracked, events[f"HLTElectron_{field}"], sentinel)
    return {
        **shared,
        f"{clustered}_chEmEF": zero,
        f"{clustered}_muEF": muons,
        "ScoutingRho_fixedGridRhoFastjetAll": events["HLT_rho"],
        **renamed(
            events,
            "HLTJet",
            "ScoutingPFJet",
            pt="pt",
            eta="eta",
            phi="phi",
            m="mass",
            chargedHadronMultiplicity="nCharged",
        ),
        "ScoutingPFJet_chargedHadronEnergy": energy * (events["HLTJet_chargedEF"] - muons),
        "ScoutingPFJet_muonEnergy": energy * muons,
        "ScoutingPFJet_electronEnergy": zero,
        "ScoutingPFJet_neutralHadronEnergy": energy * events["HLTJet_neutralEF"],
        "ScoutingPFJet_HFHadronEnergy": 0.5 * energy * events["HLTJet_neutralEF"],
        "ScoutingPFJet_photonEnergy": 0.9 * energy * events["HLTJet_photonEF"],
        "ScoutingPFJet_HFEMEnergy": 0.1 * energy * events["HLTJet_photonEF"],
        "ScoutingPFJet_electronMultiplicity": none,
        "ScoutingPFJet_muonMultiplicity": none,
    }


def trigger_objects(events):
    """Electrons, then each jet twice: a softer copy beside it, and the jet itself."""
    parts = [("HLTElectron", 11, 1, 0), ("HLTJet", 1, 0.8, 0.05), ("HLTJet", 1, 1, 0)]
    columns = {
        "pt": [events[f"{name}_pt"] * factor for name, _, factor, _ in parts],
        "eta": [events[f"{name}_eta"] + shift for name, _, _, shift in parts],
        "phi": [events[f"{name}_phi"] for name, *_ in parts],
        "id": [ak.full_like(events[f"{name}_pt"], code, dtype="u2") for name, code, *_ in parts],
    }
    return {f"TrigObj_{name}": ak.concatenate(arrays, axis=1) for name, arrays in columns.items()} | offline(events)
