"""`breastcad demo`: the real node, between a simulated scanner and a small PACS."""
