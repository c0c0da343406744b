"""The input encoder and the regressor that all object types share."""
