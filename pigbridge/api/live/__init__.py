"""Reports and alerts for a live `Bridge`."""
