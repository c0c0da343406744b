"""The library function behind each `sr` command.

Each command has the module of its name: `run`, `prepare`, `train`, `evaluate`, `compare`, `apply`, `validate`,
`schema`, `simulate`, `export` and `load`. `plugin_tools` has those of `sr plugin`. The others are shared steps:

- `input_files` opens or simulates the files, and `dataset_building` turns them into a run folder's dataset.
- `run_folder` names the entries of a run folder, and `folder_claim` guards it while a command writes there.
- `model_loading` finds models and their earlier stages.
- `scored_pairs`, `ablations` and `result_files` are the steps of an evaluation.
- `multi_type_run` is `sr run` for several object types, and `earlier_export` recognises what `sr export` wrote.
- `terminal` prints results.
"""
