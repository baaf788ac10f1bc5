"""Seeded simulation of mammograms and breast CT with exact ground truth."""
