"""Outputs for people and other systems: tables, HTML reports, annotated images and exports."""
