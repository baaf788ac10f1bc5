"""DICOM message exchange (PS3.7 and PS3.8) on pynetdicom, with bounded memory and no polling."""
