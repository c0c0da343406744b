"""Statistics and plots that any task can use."""
