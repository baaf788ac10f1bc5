import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np

from breastcad.evaluation import bootstrap
from tests.support.dicom_studies import get_simulated_scan
from tests.support.environment import ROOT
from tests.support.site_exports import (
    get_simulated_exam,
    run_breastcad,
    save_nifti,
    write_png_export,
)


def read_commands():
    page = (ROOT / "docs" / "site.md").read_text("utf-8")
    script = "".join(re.findall("```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    return [shlex.split(line)[1:] for line in script.splitlines()]


def test_the_commands_on_the_page_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 20)
    views = [view for seed in range(1, 8) for view in get_simulated_exam(seed).views]
    write_png_export(Path("export"), {f"{index:03}": view for index, view in enumerate(views)})
    Path("export/outcomes.csv").rename("outcomes.csv")
    (volume,), (mass,) = get_simulated_scan().images, get_simulated_scan().lesions
    save_nifti(Path("scan.nii.gz"), volume.hu, volume.to_patient)
    mask = mass.region.dense(volume.hu.shape).astype(np.uint8)
    save_nifti(Path("lesion.nii.gz"), mask, volume.to_patient)

    for arguments in read_commands():
        effort = ("--effort", 0.005) if arguments[0] == "train" else ()
        assert run_breastcad(*arguments, *effort).exit_code == 0, arguments

    before, after = (
        json.loads(Path(name, "figures.json").read_bytes()) for name in ("before", "after")
    )
    assert (before["exams_scored"], after["exams_scored"], after["held_out"]) == (28, 8, True)
    with Path("descriptors.csv").open() as file:
        assert [row["view"] for row in csv.DictReader(file)] == list("123456789")
