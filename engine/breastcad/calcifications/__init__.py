"""The search for calcification clusters on mammograms."""
