"""Training and calibration of the calcification search."""
