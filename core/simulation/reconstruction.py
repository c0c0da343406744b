"""Helpers that build reconstructed objects from the particle-flow candidates of the toy detector.

A plugin's simulator calls them from its `reconstruct` method, as `sr.simulation.NAME`. A `Table` holds flat columns,
and its offsets say which rows belong to which event. An `axes` argument is a table of the directions (eta, phi) around
which candidates are collected. Usually they are those of the true objects.
"""

from collections.abc import Sequence

import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.tables import Array, Columns, Table, concatenate
from scouting_sr.core.simulation import particle_codes

TRACKER_MAX_ETA = 2.5
LEADING_VERTEX = 0
"""The `vertex` of a candidate that is associated with the hard collision. Those of pile-up are positive."""
NO_VERTEX = -1

_HALF_WEIGHT_ACTIVITY = 100.0
"""In GeV^2. It is what a track of 2 GeV gives at a distance of 0.2."""
_BARREL_ETA = 1.479
"""Where the barrel of the electromagnetic calorimeter ends."""
_BARREL_SHOWER_WIDTH = 0.0092
_ENDCAP_SHOWER_WIDTH = 0.026
_ISOLATION_INNER_RADIUS = 0.15
_ISOLATION_OUTER_RADIUS = 0.4
_BEND = "bend(pt, eta, 3.8, 129, 317)"
"""A track's deflection in phi. The numbers are B in tesla, and the calorimeter's radius and half-length in cm."""
_CHARGED_CODES = (particle_codes.SHOWERING_LEPTON, particle_codes.PENETRATING_LEPTON, particle_codes.CHARGED_HADRON)


def shower_shape(rng: np.random.Generator, eta: Array) -> Columns:
    """Draw the shapes of electromagnetic showers.

    Args:
        rng: the source of random numbers.
        eta: the pseudorapidity of each shower.

    Returns:
        The columns sigmaIetaIeta, the width in eta, and hOverE, the ratio of hadronic to electromagnetic energy.
    """
    n_showers = len(eta)
    typical_width = np.where(np.abs(eta) < _BARREL_ETA, _BARREL_SHOWER_WIDTH, _ENDCAP_SHOWER_WIDTH)
    width = typical_width * np.exp(rng.normal(0, 0.06, n_showers))
    leakage = rng.exponential(0.01, n_showers)
    leaks = rng.random(n_showers) < 0.3
    return {"sigmaIetaIeta": width, "hOverE": np.where(leaks, leakage, 0.0)}


def isolations(axes: Table, candidates: Table) -> Columns:
    """Sum the pt of the candidates that are from 0.15 to 0.4 away from each axis.

    Args:
        axes: the directions, with offsets into the events.
        candidates: the online or offline candidates of `Collisions`.

    Returns:
        The columns ecalIso of photons, hcalIso of neutral hadrons and trackIso of charged particles, in GeV.
    """
    member_of = members(axes, candidates, _ISOLATION_OUTER_RADIUS, inner=_ISOLATION_INNER_RADIUS)
    counted_in = {
        "ecalIso": candidates["pdgId"] == particle_codes.PHOTON,
        "hcalIso": candidates["pdgId"] == particle_codes.NEUTRAL_HADRON,
        "trackIso": is_charged(candidates),
    }
    return {
        name: cone_sum(axes, member_of, np.where(is_counted, candidates["pt"], 0.0))
        for name, is_counted in counted_in.items()
    }


def bend(pt: Array, eta: Array) -> Array:
    """Return the azimuth in radians that a unit positive charge loses on its way to the simulated calorimeter.

    Args:
        pt: of each particle, in GeV.
        eta: of each particle.
    """
    return np.asarray(parse(_BEND)({"pt": pt, "eta": eta}))


def is_charged(candidates: Table) -> Array:
    """Return for each simulated particle or candidate whether its `pdgId` is that of a charged particle."""
    species = np.abs(candidates["pdgId"])
    # This is several times as fast as np.isin.
    return np.asarray(np.logical_or.reduce([species == code for code in _CHARGED_CODES]))


def pileup_weights(candidates: Table) -> Array:
    """Return for each candidate the share of its momentum that a pile-up removal in the manner of PUPPI keeps.

    A track of the leading vertex gets 1, and a track of a pile-up vertex gets 0. Any other candidate gets a weight that
    rises with the activity around it. That is the sum of (pt / distance)^2 over the leading vertex's tracks within 0.4,
    plus the candidate's own pt^2. Beyond the tracker, all candidates count in place of those tracks.

    Args:
        candidates: the online or offline candidates of `Collisions`, or some of them.
    """
    from scouting_sr.core.simulation._activity import activity

    pt = candidates["pt"]
    eta = candidates["eta"]
    is_leading = candidates["vertex"] == LEADING_VERTEX
    has_no_vertex = candidates["vertex"] == NO_VERTEX
    is_source = is_leading | (np.abs(eta) >= TRACKER_MAX_ETA)
    nearby = pt**2 + activity(candidates.offsets, pt, eta, candidates["phi"], has_no_vertex, is_source)
    return np.asarray(np.where(has_no_vertex, nearby / (nearby + _HALF_WEIGHT_ACTIVITY), is_leading))


def joined(tables: Sequence[Table]) -> Table:
    """Return one table in which each event has the rows of the first table, then those of the second, and so on.

    Args:
        tables: with offsets into the same events. The result has the columns of the first.

    Example:
        >>> import numpy as np, scouting_sr as sr
        >>> first = sr.Table({"pt": np.array([1, 2])}, np.array([0, 1, 2]))
        >>> second = sr.Table({"pt": np.array([3])}, np.array([0, 1, 1]))
        >>> sr.simulation.joined([first, second])["pt"]
        array([1, 3, 2])
    """
    if len(tables) == 1:
        return tables[0]
    events = np.concatenate([table.owners for table in tables])
    return Table.grouped(concatenate([table.columns for table in tables]), events, len(tables[0].offsets) - 1)


def members(axes: Table, candidates: Table, radius: float, inner: float = 0.0) -> Array:
    """Assign each candidate to the closest axis of its event.

    Args:
        axes: the directions, with offsets into the events.
        candidates: any table with eta, phi and offsets into the events.
        radius: a candidate at this distance in (eta, phi) from the closest axis, or farther, belongs to no axis.
        inner: a candidate that is closer than this also belongs to no axis.

    Returns:
        For each candidate the row of its axis, or -1. `cone_sum` and `four_vector` take this as `member_of`.
    """
    from scouting_sr.core.objects.geometry import closest

    closest_axis, distance = closest(*_directions(candidates), *_directions(axes))
    return np.where((distance >= inner) & (distance < radius), closest_axis, -1)


def _directions(table: Table) -> tuple[Array, Array, Array]:
    return table.offsets, table["eta"].astype(np.float32), table["phi"].astype(np.float32)


def cone_sum(axes: Table, member_of: Array, values: Array) -> Array:
    """Return for each axis the sum of its members' values.

    Args:
        axes: the table whose rows `member_of` names.
        member_of: for each candidate the row of its axis, or -1.
        values: one for each candidate.

    Example:
        >>> import numpy as np, scouting_sr as sr
        >>> axes = sr.Table({"eta": np.zeros(2)})
        >>> sr.simulation.cone_sum(axes, np.array([1, -1, 1]), np.array([2.0, 3.0, 4.0]))
        array([0., 6.])
    """
    # The first bin collects the candidates with no axis.
    return np.bincount(member_of + 1, values, axes.size + 1)[1:]


def four_vector(axes: Table, member_of: Array, candidates: Table) -> Columns:
    """Add up the members of each axis, taken as massless.

    Args:
        axes: the table whose rows `member_of` names.
        member_of: for each candidate the row of its axis, or -1.
        candidates: with pt, eta and phi.

    Returns:
        The columns pt, eta, phi, mass and energy, in GeV and radians. An axis with no members gets zeros.
    """
    pt = candidates["pt"]
    px = cone_sum(axes, member_of, pt * np.cos(candidates["phi"]))
    py = cone_sum(axes, member_of, pt * np.sin(candidates["phi"]))
    pz = cone_sum(axes, member_of, pt * np.sinh(candidates["eta"]))
    energy = cone_sum(axes, member_of, pt * np.cosh(candidates["eta"]))
    total_pt = np.hypot(px, py)
    # For a single member, the mass is only rounding error. Rearranging this formula would change that error, and with
    # it the file that a given random seed produces.
    mass2 = energy**2 - total_pt**2 - pz**2
    return {
        "pt": total_pt,
        "eta": np.arcsinh(pz / np.maximum(total_pt, 1e-9)),
        "phi": np.arctan2(py, px),
        "mass": np.sqrt(np.maximum(mass2, 0)),
        "energy": energy,
    }
