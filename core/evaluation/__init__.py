"""Statistics, plots and the HTML page from which the report on a trained model is made.

Nothing here depends on what the model learns. Each task in `core/tasks`, or in a plugin, builds its own sections of the
report with these tools.
"""
