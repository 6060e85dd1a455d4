"""Per-pig measurements: distance, posture, body size, growth, weight and the target-weight forecast."""
