"""Backbones, U-Nets, and the device and precision on which they run."""
