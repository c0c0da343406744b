"""Electrons from 4 to 60 GeV under the names of ScoutingNano in 2024, with their offline partners."""

import awkward as ak
import numpy as np

from support.nano import HUGE


def bending(pt, eta):
    """The azimuth that a positive charge loses on its helix to the calorimeter, in 3.8 T."""
    diameter = 2 * pt / (0.0029979 * 3.8)
    return np.minimum(np.arcsin(129 / diameter), 317 / np.abs(np.sinh(eta)) / diameter)


def wrapped(angle):
    return np.angle(np.exp(1j * angle))


def electrons(size, seed):
    """Return flat branches for one electron per event.

    The supercluster and the track each lose some of the radiated energy, so the track helps to correct the energy.
    There is no best track if its pt is under 12 GeV.
    """
    rng = np.random.default_rng(seed)

    def noise(width):
        return rng.normal(0, width, size)

    pt = np.exp(rng.uniform(np.log(4), np.log(60), size))
    eta, phi, charge = rng.uniform(-2.4, 2.4, size), rng.uniform(-np.pi, np.pi, size), rng.choice([-1, 1], size)
    vertex_z, radiated = noise(3.5), rng.beta(1.2, 4, size)
    sc_eta = np.arcsinh(np.sinh(eta) + vertex_z / np.minimum(129, 317 / np.abs(np.sinh(eta))))
    energy = pt * np.cosh(eta) * (0.95 - 0.25 * radiated) * np.exp(noise(0.03))
    track_pt = pt * (1 - 0.5 * radiated) * np.exp(noise(0.04))
    width, hadronic = 0.01 * np.exp(noise(0.1)), rng.exponential(0.02, size)
    track = {
        "pt": track_pt,
        "eta": eta + noise(0.001),
        "phi": wrapped(phi + 0.004 * charge * radiated + noise(0.0005)),
        "d0": 0.03 * charge * radiated + noise(0.004),
        "dz": vertex_z,
        "chi2overndf": rng.gamma(8, 1 / 8, size),
        "pMode": pt * np.cosh(eta) * (1 - 0.2 * radiated) * np.exp(noise(0.04)),
        "etaMode": eta + noise(0.001),
        "phiMode": wrapped(phi + noise(0.001)),
        "qoverpModeError": 0.04 / (pt * np.cosh(eta)) * np.exp(noise(0.2)),
    }
    has_track = track_pt >= 12
    online = {
        "pt": energy / np.cosh(sc_eta),
        "eta": sc_eta,
        "phi": wrapped(phi - charge * bending(pt, eta) + noise(0.003)),
        "sigmaIetaIeta": 1.1 * width * np.exp(noise(0.02)),
        "hOverE": 1.5 * hadronic * np.exp(noise(0.1)),
        "r9": 0.95 - 0.4 * radiated + noise(0.08),
        "ooEMOop": np.abs(1 / energy - 1 / (track_pt * np.cosh(eta))),
        "trackfbrem": radiated + noise(0.15),
        "rawEnergy": energy * (0.96 + noise(0.01)),
        **{f"bestTrack_{name}": np.where(has_track, values, HUGE) for name, values in track.items()},
        "bestTrack_charge": np.where(has_track, charge, 2**31 - 1),
    }
    offline = {"pt": pt, "eta": eta, "phi": phi, "charge": charge, "deltaEtaSC": sc_eta - eta}
    offline |= {"sieie": width, "hoe": hadronic}
    return {
        f"{collection}_{name}": values.astype("f4" if values.dtype.kind == "f" else "i4")
        for collection, columns in (("ScoutingElectron", online), ("Electron", offline))
        for name, values in columns.items()
    }


def as_events(columns):
    """Put each row of flat branches into an event of its own."""
    size = len(next(iter(columns.values())))
    identifiers = {"run": np.ones(size, "u4"), "luminosityBlock": np.ones(size, "u4"), "event": np.arange(size) + 1}
    return identifiers | {name: ak.unflatten(values, np.ones(size, int)) for name, values in columns.items()}
