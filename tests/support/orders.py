"""Exams that belong to an order, for the tests of routing, notifications and archives."""

import uuid
from datetime import date, timedelta
from io import BytesIO

from breastcad_node.admin import accounts
from breastcad_node.admin.audit import Actor
from breastcad_node.admin.roles import UserRole
from tests.support import scanner


def create_order(band="elevated", *, age_days=0, **attributes):
    """Return a four-view exam with its own patient and accession number, in the stub's `band`."""
    defaults = {
        "PatientID": uuid.uuid4().hex[:12],
        "AccessionNumber": uuid.uuid4().hex[:12],
        "StudyDate": f"{date.today() - timedelta(age_days):%Y%m%d}",
        "SpecificCharacterSet": "ISO_IR 192",
    }
    images = scanner.create_exam(behavior=band)
    return [scanner.modify_header(image, **defaults | attributes) for image in images]


def encode_dataset(dataset):
    dataset.save_as(stream := BytesIO(), enforce_file_format=True)
    return stream.getvalue()


STOW_HEADERS = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=edge'}


def encode_multipart(parts):
    """Return the STOW-RS body for `STOW_HEADERS`. Each part is a data set, or bytes."""
    files = (part if isinstance(part, bytes) else encode_dataset(part) for part in parts)
    opening = b"--edge\r\nContent-Type: application/dicom\r\n\r\n"
    return b"".join(opening + file + b"\r\n" for file in files) + b"--edge--\r\n"


def create_token(database, name, role=UserRole.OPERATOR):
    """Add the user `name`, and return its API token."""
    actor = Actor("tester", "test")
    accounts.add_user(database, name, "a long enough password", actor=actor, role=role)
    return accounts.create_token(database, name, actor=actor)
