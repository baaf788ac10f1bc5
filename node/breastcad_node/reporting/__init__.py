"""The format-neutral report of a study, and its rendering as text, JSON and an image."""
