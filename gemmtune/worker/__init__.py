"""Runs tuning work."""
