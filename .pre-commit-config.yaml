# The hooks use the tools of the project's own environment, which `make install` sets up.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types_or: [python, pyi]
      - id: quick
        name: types, import rules and unit tests
        entry: make quick
        language: system
        pass_filenames: false
        stages: [pre-push]
