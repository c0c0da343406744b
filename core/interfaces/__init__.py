"""The data structures and base classes that the core and the plugins share. Plugin authors start here."""
