import os
import re
import subprocess
from contextlib import closing
from io import BytesIO

import pytest
from PIL import Image
from pydicom import dcmread

from breastcad_node.demo import round_trip
from breastcad_node.demo.peers import DemoError
from breastcad_node.jobs.database import Database
from breastcad_node.settings import load_settings
from tests.support import scanner, stub_analyzer
from tests.support.environment import BREASTCAD
from tests.support.web_client import open_web_client


def test_the_demo_brings_both_studies_back_whatever_is_set_or_left_over(tmp_path):
    out = tmp_path / "demo-output"
    (out / "mammogram").mkdir(parents=True)
    (out / "mammogram" / "result-99-SR.dcm").write_text("from an earlier demo")
    (out / "notes.txt").write_text("the user's")
    environment = os.environ | {"BREASTCAD_DATABASE_URL": f"sqlite:///{tmp_path}/real.sqlite"}
    demo = subprocess.run(
        [BREASTCAD, "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "1 mass and 1 calcification cluster marked." in demo.stdout
    assert "Mass 1: " in demo.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["demo-output"]
    assert (out / "notes.txt").exists()
    for name in ("mammogram", "breast-ct"):
        assert {dcmread(path).Modality for path in (out / name).iterdir()} >= {"SR", "OT"}
        with Image.open(out / f"{name}.png") as picture:
            assert picture.convert("L").getextrema()[1] > 200

    config = re.search(r"breastcad serve --config (\S+)", demo.stdout)[1]
    name, password = re.search(r"log in as (\w+), password (\w+)", demo.stdout).groups()
    settings = load_settings(tmp_path / config)
    assert f"open {settings.web.url} " in demo.stdout
    with (
        closing(Database.open_existing(settings)) as database,
        open_web_client(settings, database) as client,
    ):
        client.log_in(name, password)
        for number, images in ((1, "LMLO"), (2, "150 slices")):
            page = client.get(f"/jobs/{number}").text
            assert images in page
            assert "Searching" in page
            picture = client.get(re.search(r'<img src="(/api/[^"]+)"', page)[1])
            assert Image.open(BytesIO(picture.content)).format == "JPEG"


def test_the_demo_fails_when_a_study_does(tmp_path, monkeypatch):
    failing = round_trip.DemoStudy("Exam", "exam", lambda: scanner.create_exam(behavior="fail"))
    monkeypatch.setattr(round_trip, "STUDIES", [failing])
    monkeypatch.setattr(round_trip, "load_analyzer", stub_analyzer.load_analyzer)
    with pytest.raises(DemoError, match="conflicting laterality"):
        round_trip.run_demo(tmp_path)
