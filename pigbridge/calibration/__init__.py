"""Mapping from pixels to metres: lens distortion, floor geometry, perspective and camera poses."""
