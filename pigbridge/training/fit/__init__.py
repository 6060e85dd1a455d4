"""Training of the pig model from masks or boxes: recipes, losses, the training loop and `pigbridge train`."""
