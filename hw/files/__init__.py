"""Readers for the files that users bring: tables, arrays, channels and Touchstone sweeps."""
