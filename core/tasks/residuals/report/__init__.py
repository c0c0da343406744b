"""The report of `Residuals`. To add a section, write a function and list it in `contents.py`."""
