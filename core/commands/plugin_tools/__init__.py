"""Tools for plugin authors.

`scaffold` is `sr plugin new`, which fills in the files of `templates/`. `check` is `sr plugin check`. It runs the
checks of `trial` on a plugin's simulated events, and `properties` has the comparisons that those make.
"""
