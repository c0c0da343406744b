"""The built-in task for telling a signal from backgrounds.

Each module imports only earlier ones:

- the declaration: `declaration`
- the model: `labelled`, `inputs`, `fitted`, `classifier`, `exports`
- the report: `scored_split`, `plots`, `separation`, `robustness`, `assessment`
- `task`, whose `Classification` joins the three.
"""
