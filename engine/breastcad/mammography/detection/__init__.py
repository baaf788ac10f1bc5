"""Detectors of candidate masses on one mammogram."""
