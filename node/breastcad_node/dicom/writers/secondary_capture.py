"""The summary image as a secondary capture, for viewers that display no other result."""

import highdicom as hd
import numpy as np
from pydicom import Dataset

from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.writers.instance import add_shared_attributes, build_instance_arguments
from breastcad_node.reporting.summary_image import render_summary_image

_SERIES_NUMBER = 9004


def build_summary_capture(study: AnalyzedStudy) -> Dataset:
    """Return the summary image of `study` as an RGB secondary capture."""
    assert study.identity is not None
    capture = hd.sc.SCImage(
        np.asarray(render_summary_image(study.report, study.images, study.findings)),
        "RGB",
        coordinate_system="PATIENT",
        study_instance_uid=study.identity.StudyInstanceUID,
        patient_orientation=("L", "F"),
        **build_instance_arguments(_SERIES_NUMBER),
    )
    # The capture shows several images, so it has no single orientation or laterality.
    capture.PatientOrientation = []
    capture.Laterality = ""
    capture.BurnedInAnnotation = "NO"  # It concerns only text that identifies a patient.
    return add_shared_attributes(capture, study, "Picture")
