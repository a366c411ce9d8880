"""Measuring the energy that a detection takes, with the machine's own sensors or from a meter's log."""
