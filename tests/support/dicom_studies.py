"""Simulated DICOM studies, and functions that modify, save and read them."""

from copy import deepcopy
from functools import cache
from itertools import count

import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.dicom.readers.study_reader import read_study
from breastcad_node.dicom.writers.simulated_images import build_exam_datasets, build_scan_datasets

_file_numbers = count()


@cache
def get_simulated_exam():
    return simulate_exam(3, outcome=Outcome.MALIGNANT, shape=(750, 600))


@cache
def get_simulated_scan():
    return simulate_scan(3, outcome=Outcome.MALIGNANT, shape=(64, 96, 104), spacing_mm=(1, 1.1, 1))


@cache
def _get_views():
    return {
        f"{image.ImageLaterality}{image.ViewPosition}": image
        for image in build_exam_datasets(get_simulated_exam())
    }


def make_view(name, /, **changes):
    """Return a copy of one view, such as "LCC"."""
    return set_attributes(deepcopy(_get_views()[name]), **changes)


def make_extra_view(name, /, **changes):
    """Return a view under a new SOP Instance UID."""
    return make_view(name, SOPInstanceUID=uid.generate_uid(), **changes)


def make_four_views(**changes):
    return [make_view(name, **changes) for name in _get_views()]


def make_slices(**changes):
    return [set_attributes(image, **changes) for image in build_scan_datasets(get_simulated_scan())]


def set_attributes(image, /, **changes):
    """Set attributes by keyword. None removes one."""
    for keyword, value in changes.items():
        if value is None:
            image.pop(keyword, None)
        else:
            setattr(image, keyword, value)
    return image


def make_item(**attributes):
    return set_attributes(Dataset(), **attributes)


def make_code_sequence(value, *modifiers, scheme="SCT"):
    """Return a code sequence, with any view modifiers inside it."""
    return [
        make_item(
            CodeValue=value,
            CodingSchemeDesignator=scheme,
            CodeMeaning="ignored",
            ViewModifierCodeSequence=[
                make_code_sequence(each, scheme=scheme)[0] for each in modifiers
            ],
        )
    ]


def get_pixels(image):
    return image.pixel_array.astype(np.int64)


def set_pixels(image, pixels, /, *, bits=None, signed=None, **changes):
    bits = bits or image.BitsStored
    signed = image.PixelRepresentation if signed is None else signed
    byte_count = 1 if bits <= 8 else 2
    image.Rows, image.Columns = pixels.shape[-2:]
    image.BitsAllocated, image.BitsStored, image.HighBit = 8 * byte_count, bits, bits - 1
    image.PixelRepresentation = int(signed)
    image.PixelData = np.rint(pixels).astype(f"<{'i' if signed else 'u'}{byte_count}").tobytes()
    return set_attributes(image, **changes)


def make_multi_frame(images, sop_class=uid.EnhancedCTImageStorage):
    """Return CT slices as the frames of one enhanced object, in the given order."""
    first = images[0]
    enhanced = set_pixels(deepcopy(first), np.stack([image.pixel_array for image in images]))
    groups = {
        "PlaneOrientationSequence": ("ImageOrientationPatient",),
        "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness"),
        "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept"),
    }
    shared = make_item(
        FrameAnatomySequence=[
            make_item(
                FrameLaterality=first.Laterality,
                AnatomicRegionSequence=make_code_sequence("76752008"),
            )
        ],
        **{
            name: [make_item(**{keyword: enhanced.pop(keyword).value for keyword in keywords})]
            for name, keywords in groups.items()
        },
    )
    return set_attributes(
        enhanced,
        SOPClassUID=sop_class,
        NumberOfFrames=len(images),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            make_item(
                PlanePositionSequence=[make_item(ImagePositionPatient=image.ImagePositionPatient)]
            )
            for image in images
        ],
        ImagePositionPatient=None,
        Laterality=None,
        BodyPartExamined=None,
        AnatomicRegionSequence=None,
    )


def save_datasets(images, directory):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{next(_file_numbers):05}.dcm" for _ in images]
    for image, path in zip(images, paths, strict=True):
        dcmwrite(path, image)
    return paths


def read_datasets(images, directory):
    return read_study(save_datasets(images, directory))


def join_reasons(entries):
    return " | ".join(sorted({entry.reason for entry in entries}))


def set_raw_value(dataset, keyword, value, vr=None):
    """Store the bytes `value` under `keyword` unparsed, so that they are written as they are."""
    value += b" " * (len(value) % 2)
    vr = vr or dictionary_VR(keyword)
    dataset[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, "iso8859")
    return dataset


def encapsulate_stream(image, stream, syntax):
    """Replace the pixel data of `image` with one compressed frame."""
    image.file_meta.TransferSyntaxUID = syntax
    image.PixelData = encapsulate([bytes(stream)])
    image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    return image


def make_rejection_note(*images, title="113037", **changes):
    """Return an IOCM rejection note, in the first image's study, that rejects `images`."""
    references = [
        make_item(
            ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
        )
        for image in images
    ]
    series = [
        make_item(SeriesInstanceUID=image.SeriesInstanceUID, ReferencedSOPSequence=[reference])
        for image, reference in zip(images, references, strict=True)
    ]
    study_uid = images[0].StudyInstanceUID
    note = make_item(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        StudyInstanceUID=study_uid,
        PatientID=images[0].PatientID,
        PatientName=images[0].PatientName,
        Modality="KO",
        ConceptNameCodeSequence=make_code_sequence(title, scheme="DCM"),
        CurrentRequestedProcedureEvidenceSequence=[
            make_item(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series)
        ],
        ContentSequence=[
            make_item(ValueType="IMAGE", ReferencedSOPSequence=[each]) for each in references
        ],
    )
    return add_file_meta(set_attributes(note, **changes))


def add_file_meta(dataset):
    """Add a preamble and meta information for explicit VR little endian."""
    dataset.preamble, dataset.file_meta = bytes(128), FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    return dataset
