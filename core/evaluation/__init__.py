"""Statistics, plots and the report page, for any task to use."""
