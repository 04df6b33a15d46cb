"""Validated rows with their metadata, from a formula or from arrays."""
