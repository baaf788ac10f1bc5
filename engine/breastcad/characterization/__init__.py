"""Mass characterization after Caballo 2021: segment, compute descriptors, classify."""
