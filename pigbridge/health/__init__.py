"""Alert rules and the episodes that they open. An alert is a prompt to inspect a pig or the pen, not a diagnosis."""
