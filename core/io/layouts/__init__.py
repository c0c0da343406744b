"""From branches to validated fields. Nothing after this stage sees a branch name.

1. `catalogue` collects the layouts from the plugins' files (`plugin_files`, `inheritance`) or from a user's (`checks`).
2. `inventory` summarises a file and picks the layout that fits it. If none does, `starter` drafts one.
3. `binder` resolves the layout against the file's branches, and `offline_guard` refuses offline inputs.
   `for_model` does both for new files that a trained model is to read.
4. `reader` evaluates that binding on each chunk (`rows`), and validates the values (`field_checks`, `units`).
"""
