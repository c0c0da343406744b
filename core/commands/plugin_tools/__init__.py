"""Tools for plugin authors.

- `scaffold` is `sr plugin new`, which fills in the files of `templates/`.
- `check` is `sr plugin check`.
- `trial` simulates events, trains a small model on them, and has one method for each check.
- `properties` has the assertions that those methods make.
"""
