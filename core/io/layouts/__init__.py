"""From branches to validated fields. Nothing after this stage sees a branch name."""
