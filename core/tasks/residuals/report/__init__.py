"""The questions that a correction must answer in a review, each as figures for `metrics.json` and the report."""
