"""The example and the limits in the conformance statement are true."""

import re
from pathlib import Path

from breastcad_node.dicom import files, pixel_data
from breastcad_node.dicom.readers import ct_selection, mammogram_reader, sorting
from breastcad_node.dicom.readers.study_reader import read_study
from tests.support.dicom_studies import make_view

PAGE = (Path(__file__).parents[3] / "docs/conformance.md").read_text()


def test_the_wrapped_film_is_read(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example, namespace := {})
    namespace["wrap_film"](make_view("LCC").pixel_array, tmp_path / "film.dcm")
    (image,) = read_study([tmp_path / "film.dcm"]).exam.mammograms
    assert (image.side, image.view) == ("L", "CC")


def test_the_stated_limits_are_the_readers():
    table = PAGE.partition("### Limits")[2].partition("\n## ")[0]
    stated = [int(value.replace(",", "")) for value in re.findall(r"\| ([\d,]+) \|", table)]
    assert stated == [
        sorting.MAX_MAMMOGRAM_COUNT,
        pixel_data.MAX_PIXEL_COUNT,
        ct_selection.MAX_SEARCHED_SERIES_COUNT,
        pixel_data.MAX_FRAME_COUNT,
        pixel_data.MAX_VOXEL_COUNT,
        files.MAX_INFLATED_BYTES,
        mammogram_reader.MAX_PIXEL_SPACING_MM,
    ]
