"""A small, fast simulation of particles and of a detector that reconstructs them twice."""
