"""Caballo's comparison: training all five architectures on one split and testing on another."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from breastcad.baselines.caballo_networks import DescriptorMlp, ImageCnn
from breastcad.baselines.caballo_tables import MassPredictions, build_caballo_tables
from breastcad.baselines.view_fusion import select_best_n
from breastcad.breast_ct.located_masses import LocatedMass
from breastcad.breast_ct.nine_views import VIEW_SPACING_MM
from breastcad.breast_ct.training.ct_recipes import (
    CT_COMPARISON_RECIPE,
    UNET_WIDTH,
    apply_ct_recipe,
)
from breastcad.characterization.characterizer import predict_in_batches, predict_probabilities
from breastcad.characterization.image_branch import make_image_backbone_spec
from breastcad.characterization.mass_examples import MassExamples
from breastcad.characterization.training import (
    TrainingSet,
    fit_characterizer,
    fit_classifier,
    has_both_outcomes,
    initialize_image_branch,
)
from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats, Mask
from breastcad.evaluation.tables import Table
from breastcad.networks.backbones import BackboneSpec
from breastcad.networks.compute import autocast, to_array
from breastcad.training.augmentation import augment_exposure
from breastcad.training.run import TrainingRun

_SPLIT_FRACTIONS = {"training": 0.6, "validation": 0.1, "test": 0.3}
_PUBLISHED_MLP_LEARNING_RATE = 1e-4
_MLP_STEP_MULTIPLIER = 5  # The MLP has no pretrained weights, so it trains for more steps.


def compare_architectures(
    masses: Sequence[LocatedMass], run: TrainingRun, *, uncertain_image_ids: Collection[str] = ()
) -> list[Table]:
    """Train on 60% of the patients of `masses`, and return Tables 2–4 for another 30%.

    The remaining patients select the N of the N-of-nine fusion. `uncertain_image_ids` is passed to
    `build_caballo_tables`.
    """
    run = apply_ct_recipe(run, CT_COMPARISON_RECIPE)
    training, validation, test = split_by_patient(masses, run.seed)
    model, training_set = fit_characterizer(
        _stack_masses(training),
        run,
        backbone=make_image_backbone_spec(VIEW_SPACING_MM),
        rendering=augment_exposure,
        unet_width=UNET_WIDTH,
    )
    validation_predictions, predictions = (
        MassPredictions.predict(validation, model),
        MassPredictions.predict(test, model),
    )
    return build_caballo_tables(
        predictions,
        baselines=_train_baselines(training_set, predictions, model.spec.backbone, run),
        n=select_best_n(
            validation_predictions.view_probabilities, validation_predictions.malignant
        ),
        uncertain_image_ids=uncertain_image_ids,
    )


def split_by_patient(masses: Sequence[LocatedMass], seed: int) -> list[list[LocatedMass]]:
    """Split the masses of known outcome into training, validation and test sets, by patient."""
    diagnosed = [mass for mass in masses if mass.lesion.outcome]
    patients = np.random.default_rng(seed).permutation(sorted({mass.patient for mass in diagnosed}))
    boundaries = np.rint(np.cumsum([*_SPLIT_FRACTIONS.values()]) * len(patients)).astype(int)
    groups = map(set, np.split(patients, boundaries[:-1]))
    splits = [[mass for mass in diagnosed if mass.patient in group] for group in groups]
    for name, split_masses in zip(_SPLIT_FRACTIONS, splits, strict=True):
        if not has_both_outcomes(_get_malignancy_labels(split_masses)):
            raise TrainingError(
                f"too few benign or malignant masses for {name}: it has "
                f"{_get_malignancy_labels(split_masses).sum()} malignant of {len(split_masses)}"
            )
    return splits


def _train_baselines(
    training_set: TrainingSet,
    predictions: MassPredictions,
    backbone: BackboneSpec | None,
    run: TrainingRun,
) -> dict[str, Floats]:
    """Train the other four architectures on `training_set`; return their scores of each view."""
    torch.manual_seed(run.seed)
    cnn = ImageCnn(backbone)
    initialize_image_branch(cnn.image, run)
    fit_classifier(
        cnn,
        training_set.masses,
        training_set.sample_images,
        run.recipe.hybrid,
        run.for_stage("cnn"),
    )

    def compute_activations(patches: Floats, masks: Mask) -> Floats:
        with autocast():
            values = predict_in_batches(
                cnn.compute_activations,
                _flatten_views(patches),
                _flatten_views(masks),
                batch_size=18,
            )
        return to_array(values).reshape(*patches.shape[:2], -1)

    def train_and_score_mlp(training_features: Floats, test_features: Floats, name: str) -> Floats:
        torch.manual_seed(run.seed)
        mlp = DescriptorMlp(training_features.shape[-1], as_published=run.recipe.as_published)
        mlp.fit_descriptor_range(training_features)
        schedule = replace(
            run.recipe.hybrid, step_count=_MLP_STEP_MULTIPLIER * run.recipe.hybrid.step_count
        )
        if run.recipe.as_published:
            schedule = replace(run.recipe.hybrid, learning_rate=_PUBLISHED_MLP_LEARNING_RATE)
        fit_classifier(
            mlp,
            training_set.masses,
            lambda rows, views, _: (torch.tensor(training_features[rows, views]).float(),),
            schedule,
            run.for_stage(name),
        )
        return predict_probabilities(mlp, _flatten_views(test_features), batch_size=1024)

    with autocast():
        cnn_scores = predict_probabilities(
            cnn,
            _flatten_views(predictions.patches),
            _flatten_views(predictions.masks),
            batch_size=18,
        )
    mlp_scores = train_and_score_mlp(training_set.descriptors, predictions.descriptors, "mlp")
    feature_fusion_scores = train_and_score_mlp(
        np.dstack(
            [
                compute_activations(training_set.masses.patches, training_set.masks),
                training_set.descriptors,
            ]
        ),
        np.dstack(
            [compute_activations(predictions.patches, predictions.masks), predictions.descriptors]
        ),
        "feature-level",
    )
    return {
        "MLP": mlp_scores,
        "CNN": cnn_scores,
        "Decision-level fusion": (mlp_scores + cnn_scores) / 2,
        "Feature-level fusion": feature_fusion_scores,
    }


def _flatten_views(views: NDArray) -> NDArray:
    """Reshape (mass, view, …) so that each view is a mass with one view."""
    return views.reshape(-1, 1, *views.shape[2:])


def _get_malignancy_labels(masses: Sequence[LocatedMass]) -> Mask:
    return np.array([mass.lesion.outcome is Outcome.MALIGNANT for mass in masses], bool)


def _stack_masses(masses: Sequence[LocatedMass]) -> MassExamples:
    return MassExamples(
        patches=np.array([mass.patches for mass in masses], np.float32),
        masks=np.array([mass.masks for mass in masses]),
        malignant=_get_malignancy_labels(masses),
        patients=np.array([mass.patient for mass in masses]),
        sources=np.array([mass.source for mass in masses]),
        traced=np.array([mass.lesion.traced for mass in masses]),
    )
