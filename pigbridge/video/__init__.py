"""Video I/O: decoding files and streams into timestamped frames, start-time detection, and encoding."""
