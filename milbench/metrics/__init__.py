"""Metrics and their leave-one-unit-out values."""
