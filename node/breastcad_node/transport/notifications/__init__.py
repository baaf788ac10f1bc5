"""Transports for results that are not DICOM objects: webhooks and HL7."""
