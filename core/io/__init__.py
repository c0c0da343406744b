"""Finds files, reads their branches in chunks, and writes outputs without ever showing a partial result.

Reading goes from `paths` (which files), through `files` (open one) and `sources` with `formats` (its branches), to
`layouts`, which turns branches such as `Jet_pt` into named fields such as `pt`. The output formats are in
`output.writers`.
"""
