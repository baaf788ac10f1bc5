"""A new site's workflow: export, fine-tune, compare with the default bundle, and deploy.

python -m tests.benchmarks.new_site WORK                 a low-dose breast CT scanner, simulated
python -m tests.benchmarks.new_site WORK COLLECTIONS     the real mammograms of MIAS
"""

import shlex
import sys
from pathlib import Path
from random import Random

from pydicom import dcmread, uid
from pynetdicom import AllStoragePresentationContexts

from breastcad.core.cases import Outcome
from breastcad.datasets.collection_files import get_worst_outcome, group_rows, read_table
from breastcad_node.cli.main import app
from breastcad_node.spreadsheets import write_csv
from tests.node.test_round_trip import build_film_dataset
from tests.peers.pacs import Pacs
from tests.support.dicom_marks import make_graphic, make_presentation_state
from tests.support.dicom_studies import save_datasets, set_attributes
from tests.support.node_process import SERVE_COMMAND, NodeProcess

MASS_FINDINGS = {"CIRC", "SPIC", "MISC"}


def run_breastcad(*arguments):
    print("$ breastcad", shlex.join(map(str, arguments)), flush=True)
    assert not app(list(map(str, arguments)), standalone_mode=False)


def export_scans(directory, *, seed, count):
    options = ("--modality", "ct", "--scanner", "low-dose", "--size", "140x140x100", "--marks")
    run_breastcad("simulate", *options, "--out", directory, "--seed", seed, "--count", count)


def export_mias(mias, directories):
    """Write half of the patients to each directory, as DICOM with a circle around each mass.

    They are all whose cancer is more than calcifications, and as many of the others.
    """
    rows_by_patient = group_rows(read_table(mias / "findings.csv"), "patient")
    outcomes = {
        name: get_worst_outcome(row["outcome"] for row in rows)
        for name, rows in rows_by_patient.items()
    }
    eligible = [
        name
        for name in rows_by_patient
        if all(row["finding"] != "CALC" for row in rows_by_patient[name])
    ]
    cancers = [name for name in eligible if outcomes[name] is Outcome.MALIGNANT]
    others = Random(0).sample([name for name in eligible if name not in cancers], len(cancers))
    for index, directory in enumerate(directories):
        names = [*cancers[index::2], *others[index::2]]
        for name in names:
            study_uid = uid.generate_uid(entropy_srcs=[name])
            for rows in group_rows(rows_by_patient[name], "image").values():
                image = build_film_dataset(
                    rows[0] | {"row_mm": 0.2, "col_mm": 0.2}, mias, study_uid
                )
                image.SOPInstanceUID = uid.generate_uid(entropy_srcs=[rows[0]["image"]])
                set_attributes(image, PatientName="", PatientBirthDate="", PatientSex="F")
                image.preamble = bytes(128)
                masses = [row for row in rows if row["finding"] in MASS_FINDINGS and row["radius"]]
                marks = (
                    [make_presentation_state([image], *map(make_circle, masses))] if masses else []
                )
                save_datasets([image, *marks], directory / name)
        rows = [
            (
                name,
                row["side"],
                get_worst_outcome(side_row["outcome"] for side_row in side_rows),
                row["tissue"],
            )
            for name in names
            for side_rows in group_rows(rows_by_patient[name], "side").values()
            for row in side_rows[:1]
        ]
        write_csv(directory / "outcomes.csv", ("patient_id", "side", "outcome", "density"), rows)


def make_circle(row):
    column, center_row, radius = (float(row[name]) for name in ("col", "row", "radius"))
    return make_graphic("CIRCLE", [(column, center_row), (column + radius, center_row)])


def deploy_bundle(bundle, patient, work_directory):
    """Send one patient to a node that has the bundle, and find its name in the job and report."""
    images = [
        dataset
        for dataset in map(dcmread, patient.glob("*.dcm"))
        if dataset.Modality in ("CT", "MG")
    ]
    pacs = Pacs([context.abstract_syntax for context in AllStoragePresentationContexts]).start()
    settings = [f"analysis.bundle = '{bundle}'"]
    try:
        with NodeProcess(
            work_directory, [pacs.build_destination()], command=SERVE_COMMAND, settings=settings
        ) as node:
            node.push(images)
            (job,) = node.wait_until_finished(images)
            label = node.get_job(job)["bundle"]
    finally:
        pacs.stop()
    modalities = [dataset.Modality for dataset in pacs.stored if label in str(dataset)]
    print(f"The job is {job['state']} by {label}, which these results name: {modalities}")


def main(work_directory, collections=None):
    archive, new_patients, bundle = (
        work_directory.resolve() / name for name in ("archive", "new-patients", "our-site")
    )
    if collections:
        export_mias(collections / "mias", [archive, new_patients])
    else:
        export_scans(archive, seed=1000, count=30)
        export_scans(new_patients, seed=2000, count=18)
    run_breastcad(
        "train", archive, "--outcomes", archive / "outcomes.csv", "--out", bundle, "--effort", 0.5
    )
    options = ("--bundle", bundle, "--against", "starter", "--out", work_directory / "report")
    run_breastcad("evaluate", new_patients, "--outcomes", new_patients / "outcomes.csv", *options)
    deploy_bundle(bundle, min(filter(Path.is_dir, new_patients.iterdir())), work_directory / "node")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
