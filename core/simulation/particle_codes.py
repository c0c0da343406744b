"""The Particle Data Group's codes of the particles that the simulation knows, without their signs.

The two leptons are named by their behaviour, because the core of the package names no object type. Plugins do that.
"""

PHOTON = 22
CHARGED_HADRON = 211
"""The charged pion, which stands for all charged hadrons. The code has the sign of the charge."""
NEUTRAL_HADRON = 130
"""The long-lived kaon, which stands for all neutral hadrons."""
SHOWERING_LEPTON = 11
"""The light charged lepton, which leaves its energy in the electromagnetic calorimeter."""
PENETRATING_LEPTON = 13
"""The heavier charged lepton, which leaves no energy in the calorimeters."""
