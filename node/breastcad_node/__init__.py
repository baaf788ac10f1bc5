"""The service: DICOM in and out, the job table, and the command line."""
