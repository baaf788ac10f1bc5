"""The types that every algorithm shares: images, geometry, exams, findings and errors."""
