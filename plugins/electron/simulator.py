"""Toy electrons from 2 GeV to 1 TeV.

Each radiates one photon in the tracker. Offline, the supercluster and the track fit recover it. The trigger loses
part of it into the isolation cone, and its track is pulled towards the side that the electron bends to.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy


class ElectronSimulator(sr.Part):
    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        electrons = toy.back_to_back(rng, events, settings, pt=(2, 1000), eta=2.45)
        size, charge = electrons.size, electrons["charge"]
        radiated = 0.9 * rng.beta(0.5 + 0.4 * np.abs(electrons["eta"]), 3)
        turned = -charge * rng.uniform(0, 0.5, size) * toy.bend(electrons["pt"], electrons["eta"])
        return toy.particles_of(
            electrons.with_columns(radiated=radiated),
            counts=np.full(size, 2),
            share=np.column_stack([1 - radiated, radiated]).ravel(),
            d_eta=np.zeros(2 * size),
            d_phi=np.column_stack([np.zeros(size), turned]).ravel(),
            pdg_id=np.column_stack([-11 * charge, np.full(size, 22)]).ravel(),
        )

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        size, pt, eta, phi, charge, radiated = (
            primaries.size,
            *(primaries[n] for n in ("pt", "eta", "phi", "charge", "radiated")),
        )
        vertex, bend = collisions.of_events("vertex_z", primaries), toy.bend(pt, eta)

        def noise(width: float | sr.Array) -> sr.Array:
            return np.asarray(rng.normal(0, width, size))

        energy = pt * np.cosh(eta) * np.exp(noise(np.hypot(0.04 / np.sqrt(pt), 0.008)))
        cluster = {
            "scEta": np.arcsinh(np.sinh(eta) + vertex / 129) + noise(0.002),
            "scPhi": toy.wrap(phi - charge * bend + noise(0.002)),
            **toy.shower_shape(rng, eta),
            "charge": charge,
        }
        offline = {"energy": energy, "eta": eta + noise(0.0003), "phi": toy.wrap(phi + noise(0.0003))}
        offline |= {"dEtaIn": noise(0.001), "dPhiIn": noise(0.004), **toy.isolations(primaries, collisions.offline)}

        lost = radiated * np.clip(0.15 + bend + noise(0.04), 0, 0.7)
        pull = charge * radiated * (0.006 + 0.15 * bend) * np.exp(noise(0.25))
        tilt = 0.002 * radiated * np.tanh(eta) + noise(0.0006)
        online = {
            "energy": energy * (1 - lost) * (1 + collisions.of_events("lag", primaries)) * np.exp(noise(0.004)),
            "eta": offline["eta"] + tilt,
            "phi": toy.wrap(offline["phi"] + pull + noise(0.0006)),
            "dEtaIn": offline["dEtaIn"] - tilt + noise(0.0004),
            "dPhiIn": offline["dPhiIn"] - 1.5 * pull + noise(0.002),
            "normChi2": rng.gamma(8, 1 / 8, size) * (1 + 4 * radiated),
            "nValidHits": 5 + rng.binomial(15, 0.8 - 0.6 * radiated),
            "nLostHits": rng.binomial(2, 0.4 * radiated),
            "nPixelHits": 2 + rng.binomial(2, 0.6, size),
            "qualityMask": np.where(rng.random(size) < radiated, 3, 7),
            "d0": 0.05 * charge * radiated + noise(0.004),
            "dz": vertex + noise(0.01),
            **toy.isolations(primaries, collisions.online),
        }
        online["ecalIso"] += 0.3 * lost * pt
        views = {}
        for name, view, efficiency in (("online", online, 0.97), ("offline", offline, 1 - 0.4 * np.exp(-pt / 4))):
            table = sr.Table(cluster | view | {"pt": view["energy"] / np.cosh(view["eta"])}, primaries.offsets)
            views[name] = table.where((table["pt"] > 2) & (rng.random(size) < efficiency))
        return views
