"""The plugin interfaces and the pipeline. Nothing here names an object type."""
