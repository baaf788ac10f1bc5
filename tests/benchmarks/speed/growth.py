"""Whether time and memory grow any faster than the study does, when it is ten times the size."""

import tracemalloc
from functools import partial

import numpy as np
from pydicom import uid

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad_node.analysis.analyzer import Analyzer
from breastcad_node.dicom.writers.simulated_images import build_scan_datasets
from tests.benchmarks.speed.harness import Measurement, measure_seconds
from tests.support.dicom_marks import make_measurement, make_report, make_scoord
from tests.support.dicom_studies import make_four_views, make_view, set_attributes


def create_mammograms(factor):
    return [
        set_attributes(image, SOPInstanceUID=uid.generate_uid())
        for _ in range(factor)
        for image in make_four_views()
    ]


def create_slices(factor):
    """The same breast, with thinner slices."""
    shape, spacing_mm = (40 * factor, 200, 200), (1.6 / factor, 0.5, 0.5)
    case = simulate_scan(3, outcome=Outcome.MALIGNANT, shape=shape, spacing_mm=spacing_mm)
    return build_scan_datasets(case)


def create_marks(factor):
    image = make_view("RCC")
    points = (440, 260) + 35 * np.indices((5, 8)).reshape(2, -1).T
    return [
        image,
        make_report(
            image, make_measurement(make_scoord("MULTIPOINT", points[: 4 * factor], image))
        ),
    ]


def measure_scaling(benchmark):
    analyzer = Analyzer()

    def measure_cost(name, images):
        """Memory is what Python and NumPy allocate, which leaves out the networks' own."""
        directory = benchmark.save_study(name, images)
        analyze = partial(analyzer.analyze, sorted(directory.iterdir()), directory / "results")
        tracemalloc.start()
        assert analyze().reason is None
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([measure_seconds(analyze), peak])

    factor = 2 if benchmark.is_small else 10
    studies = {
        "mammograms": create_mammograms,
        "CT slices": create_slices,
        "marked masses": create_marks,
    }
    for name, create_study in studies.items():
        baseline = measure_cost(name, create_study(1))
        time, memory = measure_cost(f"more {name}", create_study(factor)) / baseline
        value = f"{time:.1f}× the time, {memory:.1f}× the memory"
        yield Measurement(f"{factor}× the {name}", value, f"{factor}×", max(time, memory) <= factor)
