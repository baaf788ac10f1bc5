"""Model bundles: the manifest and its upgrades, provenance, model cards and the default bundle."""
