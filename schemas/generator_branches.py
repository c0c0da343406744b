"""Patterns for the names of the branches in which the experiments store Monte Carlo generator information.

`core.io.layouts.generator` looks for such branches to tell whether a file is simulation or data.
"""

import re

# `(?i:...)` makes a part of a pattern ignore letter case.
# In these patterns "_" also stands for the "." and the "/" of a branch name, and any prefix is allowed. So
# EventInfoAuxDyn.mcChannelNumber, GenJet_pt and GenJet/GenJet.PT all match. Pileup_* is left out on purpose: CMS data
# can have those branches, with values.
_SAMPLE_NUMBER = r"(?i:mc_?channel_?number|is_?mc|is_?simulation)"
_WEIGHT = r"(?i:gen_?weight|generator_weight|mc_?(event_?)?weights?|weight_mc)"
_COLLECTION = (
    r"gen_?(part|particles?|jets?(ak\d+)?|met|missinget)"  # CMS and Delphes
    r"|(truthparticles|antikt\d+truth[a-z]*jets)(aux|auxdyn)?"  # ATLAS
    r"|mc_?particles?"  # EDM4hep, LCIO and Belle II
)
# The variables of such a collection, as "pt" in GenJet_pt.
_MEMBER = r"pt|px|momentum_x|met|mass|energy|pdg|pdgid|pid|status|generatorstatus|size"
# Delphes and EDM4hep call their generated particles just "Particle". An ntuple may use that word for reconstructed
# ones, so only the exact branch names of those two formats count.
_PLAIN_PARTICLE = r"Particle_(PT|PID|Status|PDG|generatorStatus|momentum_x)"
_PARTICLES = rf"(?i:({_COLLECTION})(_({_MEMBER}))?)|{_PLAIN_PARTICLE}"

GENERATOR_BRANCHES = {
    role: re.compile(rf"(^|_)({pattern})$")
    for role, pattern in {"sample number": _SAMPLE_NUMBER, "weight": _WEIGHT, "particles": _PARTICLES}.items()
}
"""For each kind of information, the pattern that the names of its branches match."""
