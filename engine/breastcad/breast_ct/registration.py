"""Intensity-based registration of two arrays with SimpleITK, in array indices.

SimpleITK is imported inside the functions, because training imports this module and runs without
it. Its axis order is the reverse of NumPy's.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from breastcad.core.geometry import Affine, Floats

_SAMPLE_COUNT = 15_000
_SAMPLING_SEED = 1
_MAX_ITERATIONS = 60
_FINAL_STEP_VOXELS = 0.02


def register_affine(fixed: Floats, moving: Floats, initial_offset: Floats) -> Affine:
    """Return the map from indices of `fixed` to those of `moving`, starting from a translation."""
    import SimpleITK

    center = (np.array(fixed.shape) - 1) / 2
    transform = SimpleITK.AffineTransform(3)
    transform.SetCenter(center[::-1].tolist())
    transform.SetTranslation(initial_offset[::-1].tolist())
    for stride in (6, 3):
        _optimize_transform(transform, fixed, moving, stride)
    linear = np.reshape(transform.GetMatrix(), (3, 3))[::-1, ::-1]
    return Affine.of(linear, center - linear @ center + transform.GetTranslation()[::-1])


def register_translation(fixed: Floats, moving: Floats) -> Floats:
    """Return the offset from indices of `fixed` to those of `moving`, which is nearly aligned."""
    import SimpleITK

    transform = SimpleITK.TranslationTransform(3)
    _optimize_transform(transform, fixed, moving, stride=2)
    return np.array(transform.GetOffset()[::-1])


def _optimize_transform(transform: Any, fixed: Floats, moving: Floats, stride: int) -> None:
    """Maximize the correlation of both arrays, averaged over cubes of `stride`, in place."""
    import SimpleITK

    images = [
        SimpleITK.BinShrink(
            SimpleITK.GetImageFromArray(values.astype(np.float32)),
            np.minimum(stride, values.shape[::-1]).tolist(),
        )
        for values in (fixed, moving)
    ]
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricSamplingStrategy(method.RANDOM)
    fraction = min(1, _SAMPLE_COUNT / images[0].GetNumberOfPixels())
    method.SetMetricSamplingPercentage(fraction, _SAMPLING_SEED)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        stride / 2, _FINAL_STEP_VOXELS, _MAX_ITERATIONS, gradientMagnitudeTolerance=1e-9
    )
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform, inPlace=True)
    method.SetNumberOfWorkUnits(1)  # The order of summation must not depend on the machine.
    # ITK raises if the images do not overlap. The caller judges the alignment in either case.
    with suppress(RuntimeError):
        method.Execute(*images)
