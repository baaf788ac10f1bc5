"""Reading studies from DICOM, and writing results as DICOM."""
