"""Weak supervision: mask generation from boxes, and a YOLO student trained on those masks."""
