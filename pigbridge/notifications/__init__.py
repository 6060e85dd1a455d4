"""Delivery of alerts and daily summaries to callbacks and notification services."""
