"""Readers of public collections and research files, and the simulator."""
