"""Writing DICOM objects: the results of a study, and simulated images."""
