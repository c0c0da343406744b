"""The library function behind each `sr` command.

Each command has the module of its name: `run`, `prepare`, `train`, `evaluate`, `compare`, `apply`, `validate`,
`schema`, `simulate`, `export` and `load`. `plugin_tools` has those of `sr plugin`. The others are shared steps.
Most work in a run folder, which holds the dataset, the model and the results of one training.

- `input_files` opens or simulates the files, and `dataset_building` turns them into a run folder's dataset.
- `run_folder` names the files of a run folder, and `folder_claim` locks the folder while a command writes there.
- `model_loading` finds models, and the earlier models whose outputs they read.
- `scored_pairs`, `ablations` and `result_files` are the steps of an evaluation.
- `multi_type_run` is `sr run` for several object types, and `earlier_export` recognises what `sr export` wrote.
- `terminal` prints results.
"""
