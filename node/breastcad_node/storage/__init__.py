"""File storage for received instances and results."""
