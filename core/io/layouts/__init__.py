"""Turns a file's branches into validated fields. No code beyond this package needs to know a branch name.

A field is a named quantity that an object type needs, such as `pt`. A table is a group of fields with the same rows,
such as the online objects. A layout is a TOML file with a section for each table, which gives each field as an
expression of branches: pt = "Jet_pt / 1000". It may offer alternatives. A binding is the choice among them for one
file.

1. `catalogue` collects the layouts from the plugins' files (`plugin_files`, `inheritance`) or from a user's (`checks`).
2. `inventory` summarises a file and picks the layout that fits it. If none does, `starter` suggests one.
3. `binder` resolves the layout against the file's branches, and `offline_guard` refuses offline inputs.
   `for_model` does both for new files that a trained model is to read.
4. `reader` evaluates that binding on each chunk (`rows`), and validates the values (`field_checks`, `units`).
"""
