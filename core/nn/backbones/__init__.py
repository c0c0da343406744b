"""The built-in networks that turn a particle cloud into one vector for each object."""
