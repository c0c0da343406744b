"""The built-in transforms of network inputs and of residuals, each written once for numpy and torch."""
