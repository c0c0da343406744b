"""Stock tasks."""
