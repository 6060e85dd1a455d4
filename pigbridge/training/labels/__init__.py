"""Labelled datasets: in-memory representation, readers, writers and evaluation metrics."""
