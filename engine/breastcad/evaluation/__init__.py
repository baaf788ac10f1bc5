"""Lesion matching, ROC and FROC analysis, and statistics. A higher score means positive."""
