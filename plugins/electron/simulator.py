"""Toy electrons from 2 GeV to 1 TeV.

Each radiates one photon in the tracker. Offline, the supercluster and the track fit recover it. The trigger loses part
of it into the isolation cone, and its track is pulled towards the side that the electron bends to.

`sr simulate` calls `generate` for the true particles, passes those through the shared toy detector, and then calls
`reconstruct`. There, `primaries` holds the true electrons, and `collisions` the online (trigger) and offline
particle-flow candidates. Each `sr.Table` holds flat columns, with `offsets` that group the rows by event.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

# Particle Data Group codes. The electron's has the opposite sign to its charge.
_ELECTRON = 11
_PHOTON = 22

_ECAL_RADIUS = 129
"""In cm."""
_MIN_PT = 2
"""In GeV."""
_ONLINE_EFFICIENCY = 0.97


class ElectronSimulator(sr.Part):
    """Simulates pairs of electrons with bremsstrahlung."""

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        """Generate two electrons in each event. Each gives the share `radiated` of its energy to a photon."""
        electrons = toy.back_to_back(rng, events, settings, pt=(2, 1000), eta=2.45)
        size = electrons.size
        charge = electrons["charge"]
        # At high eta there is more material to radiate in.
        radiated = 0.9 * rng.beta(0.5 + 0.4 * np.abs(electrons["eta"]), 3)
        # The photon goes straight on from wherever the electron has bent to.
        photon_d_phi = -charge * rng.uniform(0, 0.5, size) * toy.bend(electrons["pt"], electrons["eta"])
        return toy.particles_of(
            electrons.with_columns(radiated=radiated),
            counts=np.full(size, 2),
            share=_interleaved(1 - radiated, radiated),
            d_eta=np.zeros(2 * size),
            d_phi=_interleaved(np.zeros(size), photon_d_phi),
            pdg_id=_interleaved(-_ELECTRON * charge, np.full(size, _PHOTON)),
        )

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        """Return the online and offline electrons. Each reconstruction misses some."""
        size = primaries.size
        # A stochastic term of 4% and a constant term of 0.8%.
        energy_resolution = np.hypot(0.04 / np.sqrt(primaries["pt"]), 0.008)
        energy = primaries["pt"] * np.cosh(primaries["eta"]) * np.exp(rng.normal(0, energy_resolution, size))
        supercluster = _supercluster(rng, primaries, collisions)
        offline = {
            "energy": energy,
            "eta": primaries["eta"] + rng.normal(0, 0.0003, size),
            "phi": toy.wrap(primaries["phi"] + rng.normal(0, 0.0003, size)),
            "dEtaIn": rng.normal(0, 0.001, size),
            "dPhiIn": rng.normal(0, 0.004, size),
            **toy.isolations(primaries, collisions.offline),
        }
        online = _online_view(rng, primaries, collisions, offline)
        # A generator of its own leaves the other random numbers of a seed as they are.
        (shape_rng,) = rng.spawn(1)
        offline |= _offline_shape(shape_rng, primaries, supercluster, online["energy"] / energy)
        offline_efficiency = 1 - 0.4 * np.exp(-primaries["pt"] / 4)
        return {
            "online": _reconstructed(rng, supercluster | online, primaries.offsets, _ONLINE_EFFICIENCY),
            "offline": _reconstructed(rng, supercluster | offline, primaries.offsets, offline_efficiency),
        }


def _interleaved(of_electrons: sr.Array, of_photons: sr.Array) -> sr.Array:
    """Return each electron's value followed by its photon's."""
    return np.column_stack([of_electrons, of_photons]).ravel()


def _supercluster(rng: np.random.Generator, electrons: sr.Table, collisions: toy.Collisions) -> sr.Columns:
    """Return the shower's position and the charge, which are the same offline, and the trigger's shower shape."""
    eta = electrons["eta"]
    vertex_z = collisions.of_events("vertex_z", electrons)
    eta_from_origin = np.arcsinh(np.sinh(eta) + vertex_z / _ECAL_RADIUS)
    phi_at_ecal = electrons["phi"] - electrons["charge"] * toy.bend(electrons["pt"], eta)
    return {
        "scEta": eta_from_origin + rng.normal(0, 0.002, electrons.size),
        "scPhi": toy.wrap(phi_at_ecal + rng.normal(0, 0.002, electrons.size)),
        **toy.shower_shape(rng, eta),
        "charge": electrons["charge"],
    }


def _offline_shape(
    rng: np.random.Generator, electrons: sr.Table, online_shape: sr.Columns, online_response: sr.Array
) -> sr.Columns:
    """Return the offline sigmaIetaIeta and H/E. `online_response` is the trigger's energy over the offline one."""
    # Offline, a noisy crystal is left out of the width. The trigger keeps it, which matters most for a soft shower.
    widening = 0.02 + 0.2 / np.sqrt(electrons["pt"]) + rng.normal(0, 0.015, electrons.size)
    # Both see about the same hadronic energy, and each divides it by its own ECAL energy.
    hadronic_ratio = np.exp(rng.normal(0, 0.1, electrons.size))
    return {
        "sigmaIetaIeta": online_shape["sigmaIetaIeta"] * np.exp(-widening),
        "hOverE": online_shape["hOverE"] * online_response * hadronic_ratio,
    }


def _online_view(
    rng: np.random.Generator, electrons: sr.Table, collisions: toy.Collisions, offline: sr.Columns
) -> sr.Columns:
    """Return the trigger's measurements: the offline ones, with errors that grow with the radiated energy."""
    size = electrons.size
    charge = electrons["charge"]
    radiated = electrons["radiated"]
    bend = toy.bend(electrons["pt"], electrons["eta"])
    # `lag` is the relative error of the trigger's ECAL calibration in each event.
    calibration = 1 + collisions.of_events("lag", electrons)

    def noise(width: float) -> sr.Array:
        return rng.normal(0, width, size)

    lost_share = radiated * np.clip(0.15 + bend + noise(0.04), 0, 0.7)
    phi_bias = charge * radiated * (0.006 + 0.15 * bend) * np.exp(noise(0.25))
    eta_bias = 0.002 * radiated * np.tanh(electrons["eta"]) + noise(0.0006)
    online = {
        "energy": offline["energy"] * (1 - lost_share) * calibration * np.exp(noise(0.004)),
        "eta": offline["eta"] + eta_bias,
        "phi": toy.wrap(offline["phi"] + phi_bias + noise(0.0006)),
        "dEtaIn": offline["dEtaIn"] - eta_bias + noise(0.0004),
        "dPhiIn": offline["dPhiIn"] - 1.5 * phi_bias + noise(0.002),
        "normChi2": rng.gamma(8, 1 / 8, size) * (1 + 4 * radiated),
        "nValidHits": 5 + rng.binomial(15, 0.8 - 0.6 * radiated),
        "nLostHits": rng.binomial(2, 0.4 * radiated),
        "nPixelHits": 2 + rng.binomial(2, 0.6, size),
        # The bits 1, 2 and 4 stand for a loose, a tight and a high-purity track.
        "qualityMask": np.where(rng.random(size) < radiated, 0b011, 0b111),
        "d0": 0.05 * charge * radiated + noise(0.004),
        "dz": collisions.of_events("vertex_z", electrons) + noise(0.01),
        **toy.isolations(electrons, collisions.online),
    }
    online["ecalIso"] += 0.3 * lost_share * electrons["pt"]
    return online


def _reconstructed(
    rng: np.random.Generator, columns: sr.Columns, offsets: sr.Array, efficiency: float | sr.Array
) -> sr.Table:
    """Add the pt, and keep each electron above the pt threshold with the probability `efficiency`."""
    pt = columns["energy"] / np.cosh(columns["eta"])
    is_found = rng.random(len(pt)) < efficiency
    return sr.Table(columns | {"pt": pt}, offsets).where((pt > _MIN_PT) & is_found)
