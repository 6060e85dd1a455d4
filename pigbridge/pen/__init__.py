"""User-supplied input: the pen file, the farm's sheets and the saved command-line options."""
