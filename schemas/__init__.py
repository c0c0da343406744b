"""Pydantic models and layout files: what is read, configured and stored. Nothing here imports torch."""
