"""The built-in object types. Each uses only the public API, as an outside plugin does."""
