"""The `pigbridge` command. It parses options and prints; the library does the work."""
