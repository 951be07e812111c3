"""What a model is: descriptions of layers, losses and optimizers. No arithmetic on data."""
