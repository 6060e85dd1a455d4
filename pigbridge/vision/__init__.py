"""Pig detection, segmentation and appearance models. CPU inference never imports torch."""
