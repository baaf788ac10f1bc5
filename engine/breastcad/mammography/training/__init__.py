"""Training and calibration of the mammography models."""
