"""Protocols, cross-validation and statistics."""
