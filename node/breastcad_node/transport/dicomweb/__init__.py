"""DICOMweb: STOW-RS in both directions, QIDO-RS and WADO-RS."""
