"""The mass algorithm for dedicated breast CT: detection, segmentation and characterization."""
