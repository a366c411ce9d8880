"""Measuring how well a detector does."""
