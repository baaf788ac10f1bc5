"""Run by PyRadiomics' own interpreter: times it on a patch and mask, and prints JSON."""

import json
import logging
import sys
import timeit

import numpy as np
import SimpleITK as sitk  # noqa: N813
from radiomics import featureextractor

logging.getLogger("radiomics").setLevel(logging.ERROR)

BASIC_FAMILIES = ("firstorder", "glcm", "glrlm", "shape2D")
ALL_FAMILIES = (*BASIC_FAMILIES, "glszm", "gldm", "ngtdm")


def measure_extraction(patch, mask, families, filters):
    extractor = featureextractor.RadiomicsFeatureExtractor(binCount=32, additionalInfo=False)
    extractor.disableAllFeatures()
    extractor.enableFeaturesByName(**{family: [] for family in families})
    extractor.enableImageTypes(**{name: {} for name in filters})
    image, region = sitk.GetImageFromArray(patch), sitk.GetImageFromArray(mask.astype(np.uint8))
    count = len(extractor.execute(image, region))
    times = timeit.repeat(lambda: extractor.execute(image, region), number=1, repeat=15)
    return count, float(np.median(times))


if __name__ == "__main__":
    arrays = np.load(sys.argv[1])
    runs = ((BASIC_FAMILIES, ()), (ALL_FAMILIES, ("Wavelet",)))
    print(json.dumps([measure_extraction(arrays["patch"], arrays["mask"], *run) for run in runs]))
