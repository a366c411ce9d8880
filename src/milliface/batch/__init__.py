"""Doing one job on many inputs, on this machine or on Ray."""
