import numpy as np

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.mammography.training.donor_cases import build_donor_cases
from breastcad.mammography.training.lesion_insertion import LesionDonor
from breastcad.training.run import TrainingRun
from tests.support.synthetic_mammograms import make_mammogram


def test_host_below_the_minimum_field_is_skipped(tmp_path):
    disk = (np.hypot(*np.mgrid[-60:61, -60:61]) < 20).astype(np.float32)
    donor = LesionDonor(patient="", pixels=0.3 + 0.4 * disk, mask=disk, outcome=Outcome.MALIGNANT)
    host = LabeledCase("host", "site", Outcome.NORMAL, (make_mammogram(0),))  # 48 × 28 mm
    assert build_donor_cases([donor], [host], TrainingRun(tmp_path)) == []
