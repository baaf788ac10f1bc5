"""Evaluation and training on a site's own cases, and export of their radiomic descriptors."""
