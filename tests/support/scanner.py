"""Tiny studies, and a scanner that sends them over a real association."""

import copy
import os
import subprocess
from contextlib import contextmanager

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pynetdicom import AE, build_context, evt

from breastcad_node.transport.dimse.associations import VERIFICATION, configure_requestor
from tests.support.environment import find_program

PATIENT_NAME, PATIENT_ID = "SIMULATED^0001", "SIM-0001"
VIEWS = ("LCC", "RCC", "LMLO", "RMLO")


def create_image(study_uid, *, sop_class, modality, behavior=""):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.Modality = sop_class, modality
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study_uid, uid.generate_uid()
    dataset.PatientName, dataset.PatientID = PATIENT_NAME, PATIENT_ID
    dataset.StudyDescription = behavior
    pixels = np.arange(64 * 48, dtype=np.uint16).reshape(64, 48)
    # Images with equal pixels would be corrections of one another.
    pixels[0, :16] = list(dataset.SeriesInstanceUID[-16:].encode())
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    return dataset


def create_exam(views=VIEWS, *, behavior="", study_uid=None):
    study_uid = study_uid or uid.generate_uid()
    sop_class = uid.DigitalMammographyXRayImageStorageForPresentation
    images = [
        create_image(study_uid, sop_class=sop_class, modality="MG", behavior=behavior)
        for _ in views
    ]
    for dataset, view in zip(images, views, strict=True):
        dataset.ImageLaterality, dataset.ViewPosition = view[0], view[1:]
    return images


def create_ct_scan(positions_mm):
    study_uid, series_uid = uid.generate_uid(), uid.generate_uid()
    slices = [
        create_image(study_uid, sop_class=uid.CTImageStorage, modality="CT") for _ in positions_mm
    ]
    for dataset, position_mm in zip(slices, positions_mm, strict=True):
        dataset.SeriesInstanceUID, dataset.PixelSpacing = series_uid, [0.3, 0.3]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.ImagePositionPatient = [0, 0, position_mm]
    return slices


def create_dose_report(study_uid):
    return create_image(study_uid, sop_class=uid.XRayRadiationDoseSRStorage, modality="SR")


def create_mark(image, *, at=(10.0, 20.0)):
    """Return a presentation state in which a radiologist has put a point on an image."""
    point, annotation, reference, state = Dataset(), Dataset(), Dataset(), Dataset()
    point.GraphicAnnotationUnits, point.GraphicType = "PIXEL", "POINT"
    point.GraphicDimensions, point.NumberOfGraphicPoints, point.GraphicData = 2, 1, list(at)
    reference.ReferencedSOPInstanceUID = image.SOPInstanceUID
    annotation.GraphicObjectSequence, annotation.ReferencedImageSequence = [point], [reference]
    state.SOPClassUID, state.Modality = uid.GrayscaleSoftcopyPresentationStateStorage, "PR"
    state.SOPInstanceUID, state.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    state.StudyInstanceUID, state.StudyDescription = image.StudyInstanceUID, ""
    state.PatientName, state.PatientID = PATIENT_NAME, PATIENT_ID
    state.GraphicAnnotationSequence = [annotation]
    state.file_meta = FileMetaDataset()
    state.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return state


def modify_header(dataset, *, new_uid=False, **attributes):
    """Return a copy with these `attributes`, and optionally with a new SOP Instance UID."""
    corrected = copy.deepcopy(dataset)
    corrected.update(attributes)
    if new_uid:
        corrected.SOPInstanceUID = corrected.file_meta.MediaStorageSOPInstanceUID = (
            uid.generate_uid()
        )
    return corrected


def transcode_image(dataset):
    """Return the image as a PACS might forward it: compressed, and with a tag of its own."""
    forwarded = copy.deepcopy(dataset)
    forwarded.compress(uid.RLELossless, generate_instance_uid=False)
    forwarded.StudyComments = uid.generate_uid()[-8:]
    return forwarded


def modify_pixels(dataset):
    return modify_header(dataset, PixelData=(dataset.pixel_array + 1).tobytes())


@contextmanager
def open_association(port, datasets, *, calling="SCANNER", called="BREASTCAD"):
    contexts = {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}
    association = AE(calling).associate(
        "127.0.0.1",
        port,
        contexts=[build_context(VERIFICATION), *(build_context(*context) for context in contexts)],
        ae_title=called,
        evt_handlers=[(evt.EVT_CONN_OPEN, configure_requestor)],
    )
    try:
        yield association
    finally:
        association.release()


def send_datasets(port, datasets):
    with open_association(port, datasets) as association:
        return [association.send_c_store(dataset).get("Status") for dataset in datasets]


def push(port, datasets):
    assert send_datasets(port, datasets) == [0] * len(datasets)


def run_storescu(port, *files, options=(), called="BREASTCAD", check=True):
    """Send `files` with DCMTK's storescu, and return whether it succeeded."""
    command = [
        find_program("storescu"),
        "-R",
        *options,
        "-aec",
        called,
        "127.0.0.1",
        str(port),
        *files,
    ]
    process = subprocess.run(command, check=check, env=os.environ | {"TCP_NODELAY": "1"})
    return process.returncode == 0
