"""BI-RADS breast composition from mammograms."""
