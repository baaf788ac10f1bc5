"""Loading and saving a bundle: a directory of safetensors weights and a JSON manifest."""

import hashlib
import json
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import safetensors.torch
import torch
from pydantic import ValidationError

from breastcad.breast_ct.pipeline import CtModels
from breastcad.bundle import format_1
from breastcad.bundle.manifest import FORMAT_VERSION, AlgorithmEntry, Manifest
from breastcad.bundle.provenance import Modality, Provenance
from breastcad.bundle.registry import ALGORITHM_TYPES, CALCIFICATIONS, TrainedAlgorithm
from breastcad.calcifications.pipeline import CalcificationModels
from breastcad.core.errors import BundleError
from breastcad.mammography.pipeline import MammographyModels
from breastcad.networks.compute import get_inference_device

DEFAULT_BUNDLE_DIRECTORY = Path(__file__).with_name("default")
MANIFEST_FILE_NAME = "manifest.json"

_MAX_FLOAT32_MATRIX_SIZE = 10_000
_MAX_CAUSE_LENGTH = 300  # torch lists every mismatched key.


@dataclass(frozen=True, eq=False)
class Bundle:
    """A set of trained algorithms.

    Attributes:
        label: The name and a digest of every weight and setting. Reports and jobs record it.
        manifest: The manifest, upgraded to the current format.
        algorithms: By name, in the order in which they run.
    """

    label: str
    manifest: Manifest
    algorithms: Mapping[str, TrainedAlgorithm]

    @property
    def mammography(self) -> MammographyModels:
        """The models that `analyze_mammograms` takes."""
        return cast(MammographyModels, self.algorithms[Modality.MAMMOGRAPHY])

    @property
    def ct(self) -> CtModels:
        """The models that `analyze_volume` takes."""
        return cast(CtModels, self.algorithms[Modality.CT])

    @property
    def calcifications(self) -> CalcificationModels | None:
        """The calcification search, or None if the bundle has none."""
        return cast(CalcificationModels | None, self.algorithms.get(CALCIFICATIONS))

    @classmethod
    def load(cls, folder: Path = DEFAULT_BUNDLE_DIRECTORY) -> Self:
        """Load the bundle in the directory `folder`, of any format, without modifying it.

        Raises:
            BundleError: If a file is missing or damaged, or the format is unknown.
        """
        manifest_path = Path(folder, MANIFEST_FILE_NAME)
        with _reject_invalid_manifest(manifest_path):
            stored = json.loads(_read_file(manifest_path))
            is_format_1 = stored["format_version"] == 1
            current = format_1.upgrade_manifest(stored) if is_format_1 else stored
            manifest = Manifest.model_validate_json(json.dumps(current))
        if unknown := sorted(set(manifest.algorithms) - set(ALGORITHM_TYPES)):
            raise BundleError(
                f"{manifest_path} has the algorithm {unknown[0]!r}, but this version supports only "
                f"{', '.join(ALGORITHM_TYPES)}"
            )
        algorithms = {
            name: _load_algorithm(manifest_path, name, entry, is_format_1=is_format_1)
            for name in ALGORITHM_TYPES
            if (entry := manifest.algorithms.get(name))
        }
        # The digest is of the stored JSON, so neither an upgrade nor a new default changes it.
        digest = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
        bundle = cls(f"{manifest.name} {digest[:8]}", manifest, algorithms)
        if bundle.calcifications:
            bundle.calcifications.adopt_score_scale(bundle.mammography.spec)
        return bundle


def save_bundle(
    directory: Path,
    *,
    name: str,
    algorithms: Mapping[str, TrainedAlgorithm],
    provenance: Mapping[str, Provenance],
) -> Manifest:
    """Write a bundle in the current format to `directory`, the manifest last, and return that.

    `algorithms` and `provenance` are keyed by algorithm name. Convolution kernels and large
    matrices are stored in float16.
    """
    directory.mkdir(parents=True, exist_ok=True)
    entries = {}
    for algorithm_name, algorithm in algorithms.items():
        tensors = {key: _compact_tensor(value) for key, value in algorithm.state_dict().items()}
        weights = safetensors.torch.save(tensors)
        (directory / f"{algorithm_name}.safetensors").write_bytes(weights)
        entries[algorithm_name] = AlgorithmEntry(
            spec=algorithm.spec.model_dump(mode="json"),
            provenance=provenance[algorithm_name],
            sha256=hashlib.sha256(weights).hexdigest(),
        )
    manifest = Manifest(format_version=FORMAT_VERSION, name=name, algorithms=entries)
    manifest_text = manifest.model_dump_json(indent=2) + "\n"
    (directory / MANIFEST_FILE_NAME).write_text(manifest_text, encoding="utf-8")
    return manifest


def _load_algorithm(
    manifest_path: Path, name: str, entry: AlgorithmEntry, *, is_format_1: bool
) -> TrainedAlgorithm:
    algorithm_type = ALGORITHM_TYPES[name]
    with _reject_invalid_manifest(manifest_path, "algorithms", name, "spec"):
        spec = algorithm_type.spec_type.model_validate_json(json.dumps(entry.spec))
    weights_path = manifest_path.with_name(f"{name}.safetensors")
    weights = _read_file(weights_path)
    if (checksum := hashlib.sha256(weights).hexdigest()) != entry.sha256:
        raise BundleError(
            f"{weights_path} is damaged: its checksum is {checksum}, expected {entry.sha256}"
        )
    try:
        tensors = safetensors.torch.load(weights)
        if is_format_1:
            tensors = format_1.upgrade_tensors(name, tensors)
        # The meta device skips random initialization, so every tensor must be in the state dict.
        with torch.device("meta"):
            models = algorithm_type.build(spec)
        models.load_state_dict(
            {key: _expand_tensor(tensor) for key, tensor in tensors.items()}, assign=True
        )
    except (RuntimeError, IndexError, ValueError, safetensors.SafetensorError) as error:
        cause = textwrap.shorten(str(error), _MAX_CAUSE_LENGTH)
        raise BundleError(
            f"the weights in {weights_path} do not fit the manifest ({cause})"
        ) from error
    return models.eval().to(get_inference_device(), memory_format=torch.channels_last)


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def _reject_invalid_manifest(path: Path, *field_prefix: str) -> Iterator[None]:
    """Convert an error from parsing, upgrading or validating the manifest to a `BundleError`."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = _describe_manifest_error(error, field_prefix)
        raise BundleError(f"{path} is not valid for this version ({cause})") from error


def _describe_manifest_error(error: Exception, field_prefix: tuple[Any, ...]) -> str:
    match error:
        case ValidationError():
            details = error.errors()[0]
            return f"{'.'.join(map(str, field_prefix + details['loc']))}: {details['msg']}"
        case KeyError():
            return f"the field {error} is missing"
        case _:
            return f"its JSON is malformed: {error}"


def _expand_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.float16 else tensor


def _compact_tensor(tensor: torch.Tensor) -> torch.Tensor:
    is_large = tensor.ndim > 2 or (tensor.ndim == 2 and tensor.numel() > _MAX_FLOAT32_MATRIX_SIZE)
    return (tensor.half() if is_large else tensor).cpu().contiguous()
