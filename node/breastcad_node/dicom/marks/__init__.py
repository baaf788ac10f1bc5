"""Radiologists' marks in structured reports, presentation states and segmentations."""
