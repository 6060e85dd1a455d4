"""A rendered pen with ground-truth distances and weights, and the compositor that training also uses."""
