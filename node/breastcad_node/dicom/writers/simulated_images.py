"""The simulator's exams and scans as conformant DICOM images.

UIDs are derived from the pixels, so simulating the same case again gives the same study.
"""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.dataset import validate_file_meta
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.categories import FindingKind, Side, View
from breastcad.core.geometry import Mask
from breastcad.core.images import Volume
from breastcad.datasets.simulation.mammography_exams import SimulatedExam, SimulatedView
from breastcad_node.dicom.uids import derive_uid
from breastcad_node.dicom.writers.references import build_dataset
from breastcad_node.reporting.labels import KIND_LABELS

MANUFACTURER = "breastcad simulator"

_VIEW_CODES = {
    View.CC: codes.cid4014.CranioCaudal,
    View.MLO: codes.cid4014.MedioLateralObliqueProjection,
}
_PATIENT_ORIENTATION = {
    (Side.LEFT, View.CC): ["A", "R"],
    (Side.RIGHT, View.CC): ["P", "L"],
    (Side.LEFT, View.MLO): ["A", "FR"],
    (Side.RIGHT, View.MLO): ["P", "FL"],
}


def build_exam_datasets(exam: SimulatedExam) -> list[Dataset]:
    """Return four images for presentation, in the order of `exam.views`, one to a series."""
    study = _build_study_attributes(
        f"simulated-exam-{exam.seed}", "mammogram", [v.pixels for v in exam.views]
    )
    return [
        _build_image(
            study | _build_mammogram_attributes(view),
            view.pixels,
            series_number=series_number,
            instance_number=1,
        )
        for series_number, view in enumerate(exam.views, start=1)
    ]


def build_scan_datasets(case: LabeledCase[Volume]) -> Iterator[Dataset]:
    """Yield the slices of each volume of `case` in stored order, as one series for each volume.

    A volume's unenhanced scan follows it as another series, in the same frame of reference.
    """
    study = _build_study_attributes(
        case.patient, "breast CT", [volume.hu for volume in case.images]
    )
    for series_number, volume in enumerate(case.images, start=1):
        shared = study | _build_ct_attributes(
            volume, derive_uid(f"{study['StudyInstanceUID']} frame {series_number}")
        )
        if volume.unenhanced:
            description = shared["SeriesDescription"]
            contrast = {"SeriesDescription": f"{description} C+", "ContrastBolusAgent": "Iodine"}
            yield from _build_slices(shared | contrast, volume, series_number)
            yield from _build_slices(shared, volume.unenhanced, len(case.images) + series_number)
        else:
            yield from _build_slices(shared, volume, series_number)


def _build_slices(
    attributes: dict[str, Any], volume: Volume, series_number: int
) -> Iterator[Dataset]:
    for index, pixels in enumerate(volume.hu):
        position = {"ImagePositionPatient": _round_decimals(volume.to_patient([index, 0, 0]))}
        yield _build_image(
            attributes | position, pixels, series_number=series_number, instance_number=index + 1
        )


def build_truth_segmentation(
    images: Sequence[Dataset], mask: Mask, outcome: Outcome, kind: FindingKind = FindingKind.MASS
) -> Dataset:
    """Return a manual SEG of one lesion of `kind` and `outcome`. `mask` has one plane per image."""
    labels, category = KIND_LABELS[kind], codes.SCT.MorphologicallyAbnormalStructure
    segment = hd.seg.SegmentDescription(
        1, f"{outcome} {labels.singular}", category, Code(*labels.finding), "MANUAL"
    )
    mask_digest = hashlib.sha256(mask.tobytes()).hexdigest()  # Two masses may share an image.
    series_uid = derive_uid(f"{images[0].SOPInstanceUID} truth {mask_digest}")
    return hd.seg.Segmentation(
        images,
        mask,
        "BINARY",
        [segment],
        series_instance_uid=series_uid,
        series_number=100 + images[0].SeriesNumber,
        sop_instance_uid=derive_uid(f"{series_uid} 1"),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name="simulator",
        software_versions="1",
        device_serial_number="1",
    )


def _build_study_attributes(patient_id: str, subject: str, images: list[NDArray]) -> dict[str, Any]:
    digest = hashlib.sha256(patient_id.encode())
    for pixels in images:
        digest.update(np.ascontiguousarray(pixels[::3, ::3]).data)
    now = datetime.now()
    return {
        "PatientName": f"SIMULATED^{patient_id.rpartition('-')[2].zfill(4)}",
        "PatientID": patient_id,
        "PatientBirthDate": "",
        "PatientSex": "F",
        "StudyInstanceUID": derive_uid(digest.hexdigest()),
        **dict.fromkeys(("StudyDate", "ContentDate"), f"{now:%Y%m%d}"),
        **dict.fromkeys(("StudyTime", "ContentTime"), f"{now:%H%M%S}"),
        "StudyID": "1",
        "StudyDescription": f"Simulated {subject}",
        "AccessionNumber": "",
        "ReferringPhysicianName": "",
        "Manufacturer": MANUFACTURER,
        "BodyPartExamined": "BREAST",
        "AnatomicRegionSequence": [_build_code_item(codes.SCT.Breast)],
    }


def _build_mammogram_attributes(view: SimulatedView) -> dict[str, Any]:
    view_code = _build_code_item(_VIEW_CODES[view.view])
    view_code.ViewModifierCodeSequence = []
    return {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
        "Modality": "MG",
        "SeriesDescription": f"{view.side} {view.view}",
        "PresentationIntentType": "FOR PRESENTATION",
        "ImageType": ["ORIGINAL", "PRIMARY", ""],
        "ImageLaterality": view.side.value,
        "ViewPosition": view.view.value,
        "ViewCodeSequence": [view_code],
        "PatientOrientation": _PATIENT_ORIENTATION[view.side, view.view],
        "ImagerPixelSpacing": _round_decimals(view.spacing_mm),
        "OrganExposed": "BREAST",
        "BreastImplantPresent": "NO",
        "PositionerType": "MAMMOGRAPHIC",
        "DetectorType": "DIRECT",
        "AcquisitionContextSequence": [],
        "BurnedInAnnotation": "NO",
        "LossyImageCompression": "00",
        "PixelIntensityRelationship": "LOG",
        "PixelIntensityRelationshipSign": -1,
        "BitsStored": 12,
        "RescaleType": "US",
        "WindowCenter": 2048,
        "WindowWidth": 4096,
        "PresentationLUTShape": "IDENTITY",
    }


def _build_ct_attributes(volume: Volume, frame_of_reference_uid: str) -> dict[str, Any]:
    _, column_direction, row_direction = (volume.to_patient.linear / volume.to_patient.steps).T
    return {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "SeriesDescription": f"{volume.side or ''} breast CT".strip(),
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Laterality": volume.side.value if volume.side else "",
        "PatientPosition": "HFP",
        "FrameOfReferenceUID": frame_of_reference_uid,
        "PositionReferenceIndicator": "",
        "ImageOrientationPatient": _round_decimals([*row_direction, *column_direction]),
        "PixelSpacing": _round_decimals(volume.to_patient.steps[1:]),
        "SliceThickness": _round_decimals(volume.to_patient.steps[:1]),
        "AcquisitionNumber": 1,
        "KVP": "",
        "BitsStored": 16,
        "WindowCenter": 0,
        "WindowWidth": 600,
    }


def _build_image(
    attributes: dict[str, Any], pixels: NDArray, *, series_number: int, instance_number: int
) -> Dataset:
    series_uid = derive_uid(f"{attributes['StudyInstanceUID']} {series_number}")
    image = build_dataset(
        {
            **attributes,
            "SeriesInstanceUID": series_uid,
            "SeriesNumber": series_number,
            "SOPInstanceUID": derive_uid(f"{series_uid} {instance_number}"),
            "InstanceNumber": instance_number,
            "Rows": pixels.shape[0],
            "Columns": pixels.shape[1],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "HighBit": attributes["BitsStored"] - 1,
            "PixelRepresentation": int(pixels.dtype.kind == "i"),
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
        }
    )
    image.add_new("PixelData", "OW", pixels.astype(f"<{pixels.dtype.kind}2", copy=False).tobytes())
    image.preamble = bytes(128)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
    image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
    validate_file_meta(image.file_meta)
    image.file_meta.FileMetaInformationGroupLength = 0  # pydicom computes it when saving.
    return image


def _build_code_item(code: Code) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator = code.value, code.scheme_designator
    item.CodeMeaning = code.meaning
    return item


def _round_decimals(values: Any) -> list[float]:
    """Round `values` to fit the value representation DS. The sum removes negative zeros."""
    return (np.round(values, 7) + 0).tolist()
