"""A small, fast toy simulation, whose detector reconstructs the same particles once online and once offline.

It makes samples for trying the package without CMS data. `sample` runs the steps in order: `generation` makes true
particles, `detector` measures them, `vertices` says which collision each track is from, `reconstruction` builds
objects, and `branches` names the columns for the file.
"""
