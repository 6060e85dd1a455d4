"""Unsupervised adaptation of a model to one camera."""
