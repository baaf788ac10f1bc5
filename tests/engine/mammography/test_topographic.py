import numpy as np

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad.mammography.detection.topographic import REGION_FEATURE_NAMES, grow_regions


def test_a_mass_grows_into_a_region_of_outstanding_conspicuity():
    case = simulate_exam(3, outcome=Outcome.BENIGN, shape=(600, 480)).labelled()
    lesion = case.lesions[0]
    regions = grow_regions(next(image for image in case.images if image.id == lesion.image_id))

    features = np.array([region.features for region in regions])
    assert features.shape[1] == len(REGION_FEATURE_NAMES) == 14
    assert np.isfinite(features).all()
    leading = np.argsort(-features[:, REGION_FEATURE_NAMES.index("conspicuity")])[:3]
    assert any(lesion.region.contains(regions[index].center) for index in leading)
