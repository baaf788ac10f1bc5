"""Mass search on mammograms, after Tan 2017: detection, characterization, scoring and cueing."""
