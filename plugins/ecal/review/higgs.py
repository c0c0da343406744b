"""The report's section on the mass peak of H to two photons.

The photons keep their generated directions, so that the peak's width comes from the energies alone.

The reports on superclustering and on the energy regression both call `assess_mass_peak`. A method is one way to measure
the energy, such as a network or the plain sum of clusters, and its response is the measured over the true energy. If
the test files have no two-photon resonance, Higgs decays are emulated by pairing single test photons.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import BARREL_ETA
from scouting_sr.plugins.ecal.review.peaks import Sample, assess_peaks
from scouting_sr.plugins.ecal.review.responses import Responses
from scouting_sr.plugins.ecal.simulation.particles import HIGGS_MASS, two_photon_decays

# The files count as having a resonance if there are enough photon pairs, and their true masses have a small relative
# standard deviation.
_MIN_PAIRS = 200
_MAX_MASS_SPREAD = 0.005

# Without a resonance, decays are drawn. Each of their photons is replaced by one of the most similar test photons.
_N_DECAYS = 40_000
_N_SIMILAR_PHOTONS = 30
_MIN_PHOTONS = 200
_MIN_PHOTON_PT = 0.15 * HIGGS_MASS


def assess_mass_peak(responses: Responses) -> sr.Assessment:
    """Return the fits of the two photons' mass with each method's energies, under the key "mass_peak"."""
    truth = responses.truth
    photons = np.flatnonzero(responses.has_flavour("photon"))
    photons = photons[np.argsort(truth["event"][photons], kind="stable")]
    _, first_of_event, photons_in_event = np.unique(truth["event"][photons], return_index=True, return_counts=True)
    pairs = photons[first_of_event[photons_in_event == 2, None] + np.arange(2)]
    true_masses = pair_masses(truth, pairs)

    has_resonance = len(pairs) >= _MIN_PAIRS and true_masses.std() <= _MAX_MASS_SPREAD * true_masses.mean()
    if has_resonance:
        text = f"The {len(pairs):,} test events with two photons."
    else:
        pairs = _emulated_pairs(truth, photons)
        true_masses = np.full(len(pairs), HIGGS_MASS)
        text = (
            f"The files have no resonance of two photons, so decays of {HIGGS_MASS:g} GeV are drawn, and each photon "
            "gets the response of a test photon with about its ET and eta. Errors allow for that reuse; deviances "
            "do not."
        )
    text += " The directions are the generated ones."

    both_in_barrel = (truth["absEta"][pairs] < BARREL_ETA).all(1)
    categories = {"Both in the barrel": both_in_barrel, "One or two in an endcap": ~both_in_barrel}
    samples = {
        name: _measured_masses(responses, pairs[selected], true_masses[selected])
        for name, selected in categories.items()
        if selected.any()
    }
    return assess_peaks(responses, samples, key="mass_peak", title="H to two photons", text=text, label="Mass [GeV]")


def pair_masses(photons: sr.Columns, pairs: sr.Array) -> sr.Array:
    """Return the invariant mass in GeV of each pair, given as rows of `photons` in an array of shape (pairs, 2)."""
    import vector

    def four_vectors(rows: sr.Array) -> Any:
        coordinates = {name: photons[name][rows].astype(float) for name in ("pt", "eta", "phi")}
        return vector.array(coordinates | {"mass": np.zeros(len(rows))})

    return np.asarray((four_vectors(pairs[:, 0]) + four_vectors(pairs[:, 1])).mass)


def _measured_masses(responses: Responses, pairs: sr.Array, true_masses: sr.Array) -> Sample:
    """Return each method's masses. At fixed directions, the mass squared goes as the product of the two energies."""
    masses = {method: true_masses * np.sqrt(ratio[pairs].prod(1)) for method, ratio in responses.by_method.items()}
    # Pairs that share a photon are correlated. Kish's effective sample size says how many independent ones they equal.
    uses = np.bincount(pairs.ravel())
    effective_photons = uses.sum() ** 2 / np.square(uses).sum()
    effective_pairs = min(int(effective_photons / 2) + 1, len(pairs))
    return Sample(masses, responses.truth["weight"][pairs[:, 0]], effective_pairs)


def _emulated_pairs(truth: sr.Columns, photons: sr.Array) -> sr.Array:
    """Return pairs of test photons, as rows of shape (pairs, 2), whose ET and eta are like those of Higgs decays."""
    photons = photons[truth["pt"][photons] > _MIN_PHOTON_PT]
    if len(photons) < _MIN_PHOTONS:
        return np.zeros((0, 2), int)
    rng = np.random.default_rng(0)
    decay_photons = two_photon_decays(rng, _N_DECAYS, HIGGS_MASS)
    tree = KDTree(_similarity_coordinates(truth["pt"][photons], truth["eta"][photons]))
    wanted = _similarity_coordinates(decay_photons["pt"], decay_photons["eta"])
    distances, similar = tree.query(wanted, _N_SIMILAR_PHOTONS)

    rows = np.arange(decay_photons.size)
    choice = rng.integers(_N_SIMILAR_PHOTONS, size=decay_photons.size)
    pairs = photons[similar[rows, choice]].reshape(-1, 2)
    both_are_similar = (distances[rows, choice].reshape(-1, 2) < 1).all(1)
    return np.asarray(pairs[both_are_similar & (pairs[:, 0] != pairs[:, 1])])


def _similarity_coordinates(pt: sr.Array, eta: sr.Array) -> sr.Array:
    """Return coordinates in which photons with a similar resolution are less than 1 apart.

    The third coordinate keeps barrel photons far from endcap photons.
    """
    abs_eta = np.abs(eta)
    return np.column_stack([np.log(pt), 2 * abs_eta, np.where(abs_eta > BARREL_ETA, 10.0, 0.0)])
