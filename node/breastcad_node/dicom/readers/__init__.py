"""Reading one study's DICOM files into an `Exam`, with an account of every file."""
