"""Compares a new model with the one that it started from, on images that it did not learn from."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from pigbridge.errors import PigbridgeError
from pigbridge.file_io import check_new_output_path
from pigbridge.training.fit.export import export_calibrated_model
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.metrics import score_model
from pigbridge.training.scenes.composer import SceneAssets
from pigbridge.vision import onnx_io
from pigbridge.vision.model import Model
from pigbridge.vision.network import Network

METRIC_NAMES = {"box_ap": "box AP", "mask_ap": "mask AP"}
MIN_LABELED_IMAGES = 2
"""With pigs in them: one to learn from, and one to hold out."""
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 20
_MODEL_LABEL_NOISE_AP = 1.0
"""On a few images, model-made labels misjudge a change by about this much, so a smaller fall is not counted."""

Scores = dict[str, float]


class WorseModelError(PigbridgeError):
    """Training ended, and its model is worse than the one that it started from."""


@dataclass(frozen=True)
class ModelComparison:
    image_count: int
    before: Scores
    after: Scores
    model_labeled_metrics: tuple[str, ...] = ()
    """The measures whose labels the starting model helped to make."""

    @property
    def is_worse(self) -> bool:
        for measure in METRIC_NAMES:
            allowance = _MODEL_LABEL_NOISE_AP if measure in self.model_labeled_metrics else 0
            if self.after[measure] < self.before[measure] - allowance:
                return True
        return False

    def __str__(self) -> str:
        changes = []
        for measure, name in METRIC_NAMES.items():
            note = " (model-labelled)" if measure in self.model_labeled_metrics else ""
            changes.append(f"{name}{note} went from {self.before[measure]:.1f} to {self.after[measure]:.1f}")
        images = "image" if self.image_count == 1 else "images"
        return f"On {self.image_count} held-out {images}, {' and '.join(changes)}."


def compute_validation_size(images: int) -> int:
    return min(max(round(images * _HELD_OUT_SHARE), 1), _MOST_HELD_OUT)


def validate_model(model: Model, dataset: Dataset) -> Scores:
    return {name: score for name, score in score_model(model, dataset).items() if name.endswith(("ap", "ap50"))}


def validate_network(network: Network, dataset: Dataset, device: str) -> Scores:
    """Through a model file, so that the scores are those that a user would get."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        onnx_io.save_network(network, path)
        return validate_model(Model(path, device), dataset)


def save_or_reject_model(
    network: Network, materials: SceneAssets, out: Path, notes: str, comparison: ModelComparison | None, advice: str
) -> None:
    """Writes the model to `out`. A worse one is written under another name, and is an error."""
    if comparison is None or not comparison.is_worse:
        check_new_output_path(out, "A model")
        export_calibrated_model(network, out, notes, materials)
        return
    rejected, number = out.with_suffix(".rejected.onnx"), 1
    while rejected.exists():
        number += 1
        rejected = out.with_suffix(f".rejected-{number}.onnx")
    onnx_io.save_network(network, rejected, f"{notes} Rejected. {comparison}")
    raise WorseModelError(
        f"The new model is worse than the one that it started from, so {out} was not written. {comparison}\n"
        f"Keep the model that you have, or {advice}. The new one is in {rejected}, should you want to test it."
    )
