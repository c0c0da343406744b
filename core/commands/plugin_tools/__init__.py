"""Tools for plugin authors: a new package, and checks of a declaration."""
