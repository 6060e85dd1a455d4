"""Training scripts for the networks that are bundled with pigbridge."""
