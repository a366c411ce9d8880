"""Measurements as tables, as plots and as one HTML page."""
