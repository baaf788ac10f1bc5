"""The error of the nipple's position on real mammograms, and a refit of the locator's weights.

    python -m tests.benchmarks.nipple_position COLLECTIONS

nipple_points.csv has model-labelled points, in stored pixels, for the images of a random sample
on which the nipple is visible. The weights are fitted on the "fit" rows; the "test" rows are of
other patients.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from breastcad.datasets.collection_files import group_rows, read_table, read_view
from breastcad.evaluation.curves import estimate_proportion
from breastcad.evaluation.tables import Table
from breastcad.mammography.nipple import compute_skin_features, locate_nipple

LABEL_SIGMA_MM = 2


def read_labeled_images(collections, labels):
    """Yield each labeled image, with its nipple in canonical pixels."""
    for source, source_labels in group_rows(labels, "source").items():
        rows = group_rows(read_table(collections / source / "images.csv"), "image")
        for label in source_labels:
            (row,) = rows[label["image"]]
            (path,) = (collections / source / "images").glob(f"{row['image']}.*")
            spacing_mm = tuple(float(row.get(key) or row["mm"]) for key in ("row_mm", "col_mm"))
            image = read_view(path, row, spacing_mm)
            yield image, image.to_stored.inverse([float(label["row"]), float(label["column"])])


def fit_weights(labeled_images):
    examples = []
    for image, nipple in labeled_images:
        points, features = compute_skin_features(image)
        distances_mm = np.linalg.norm(points - nipple, axis=1) * image.spacing_mm
        examples.append((features, softmax(-0.5 * (distances_mm / LABEL_SIGMA_MM) ** 2)))

    def compute_loss(weights):
        likelihood = sum(target @ log_softmax(features @ weights) for features, target in examples)
        return 0.05 * weights @ weights - likelihood

    return minimize(compute_loss, np.zeros(4)).x


def main(collections):
    labels = group_rows(read_table(Path(__file__).with_name("nipple_points.csv")), "use")
    print("Weights:", fit_weights(read_labeled_images(collections, labels["fit"])).round(2))
    errors_by_view = {}
    for image, nipple in read_labeled_images(collections, labels["test"]):
        error_mm = np.linalg.norm(locate_nipple(image) - nipple) * image.spacing_mm
        errors_by_view.setdefault(image.view, []).append(error_mm)
    rows = [
        (
            view,
            len(errors),
            *np.percentile(errors, [50, 90]),
            estimate_proportion(np.less(errors, 10)),
        )
        for view, errors in errors_by_view.items()
    ]
    columns = ("View", "Images", "Median, mm", "90th percentile, mm", "Within 10 mm")
    print(Table(title="Error of the nipple's position", columns=columns, rows=rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
