"""Model training: label I/O, copy-paste augmentation, losses and the training loop. Requires the `torch` extra."""
