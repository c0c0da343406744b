"""Neural networks: the encoder, the backbones, the regressor, the loss and the training loop."""
