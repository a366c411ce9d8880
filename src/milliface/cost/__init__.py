"""Measuring the time, memory and operations that a detection takes."""
