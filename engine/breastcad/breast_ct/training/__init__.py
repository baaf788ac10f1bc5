"""Training and calibration of the breast CT models."""
