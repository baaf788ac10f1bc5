"""Radiomic descriptors of a mass, and the choice among them (Caballo 2020, 2021)."""
