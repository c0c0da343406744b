"""Stock transforms, each written once for numpy and torch."""
