"""The training loop: learning rate schedule, EMA teacher, checkpoints, and multi-GPU training under `torchrun`."""

import copy
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pigbridge.array_utils import Array
from pigbridge.file_io import open_atomic
from pigbridge.training.fit import box_losses
from pigbridge.training.fit.config import Recipe
from pigbridge.training.fit.objective import Objective
from pigbridge.training.scenes.composer import COVARIANCE, SceneAssets, SceneComposer
from pigbridge.vision.devices import resolve_torch_device
from pigbridge.vision.network import Network

logger = logging.getLogger(__name__)

EMA_DECAY = 0.999
_CHECKPOINT_INTERVAL_S = 30.0
_REPORT_INTERVAL_STEPS = 20
_MIN_EVALUATION_STEP = 50
_TRANSPOSED_COLUMNS = [1, 0, 3, 2, 5, 4, 8, 7, 6, 9]
"""The permutation of target columns that swaps x and y."""


@dataclass
class TrainingProgress:
    """The state of a run. The field names are stored in checkpoints.

    Attributes:
        step: The number of completed steps.
        seconds: The training time so far, including that before a resume.
        history: One row of losses for each report, with any validation scores.
    """

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)

    def compute_fraction(self, recipe: Recipe) -> float:
        """Return the completed fraction of the recipe's step limit or time limit, whichever is greater."""
        return max(self.step / (recipe.steps or np.inf), self.seconds / 60 / (recipe.minutes or np.inf))


class _SceneDataset(IterableDataset[tuple[Array, Array, Array]]):
    def __init__(self, assets: SceneAssets, size_px: int, seed: int) -> None:
        self._assets, self._size_px, self._seed = assets, size_px, seed

    def __iter__(self) -> Iterator[tuple[Array, Array, Array]]:
        worker = get_worker_info()
        if worker:
            cv2.setNumThreads(0)
        composer = SceneComposer(self._assets, self._size_px, self._seed * 1000 + (worker.id if worker else 0))
        while True:
            yield composer.compose_scene()


def compute_learning_rate_factor(recipe: Recipe, fraction: float) -> float:
    """Return the learning rate relative to its peak, after the given fraction of the run."""
    if recipe.optimiser == "sgd":
        # The paper's schedule: warm up for 1,000 of 36,000 steps, then divide by ten at 24,000, 28,000 and 32,000.
        warmup_factor = min(1e-4 + fraction * 36, 1.0)
        return warmup_factor * 0.1 ** sum(fraction >= milestone / 36 for milestone in (24, 28, 32))
    return min(0.01 + fraction / 0.03, 1.0) * max(1 - fraction, 0.01)


def compute_ema_decay(recipe: Recipe, step: int) -> float:
    """Return the teacher's decay in Eq. 1. Unless `recipe.keep_start` is set, it warms up from 0."""
    return EMA_DECAY if recipe.keep_start else min(EMA_DECAY, step / (step + 15))


def fit_network(
    network: Network,
    assets: SceneAssets,
    recipe: Recipe,
    *,
    checkpoint: Path | None = None,
    worker_count: int | None = None,
    evaluate: Callable[[Network], dict[str, float]] | None = None,
    on_progress: Callable[[float, dict[str, float]], object] | None = None,
) -> tuple[Network, TrainingProgress]:
    """Train a network on composed scenes until the recipe's step limit or time limit.

    Args:
        network: The student, which is modified in place.
        assets: What the scenes are composed from.
        recipe: The hyperparameters.
        checkpoint: A file that is written periodically. If it exists, training resumes from it.
        worker_count: The number of data loader processes. If None, it is chosen for the device.
        evaluate: Returns validation scores. It is called at 20%, 40%, 60% and 80% of the run, but not before step 50.
        on_progress: Called periodically with the completed fraction and the latest row of the history.

    Returns:
        The student or the teacher, as `recipe.keep` selects, in evaluation mode; and the final progress.
    """
    device, rank = _initialize_device(recipe.device)
    logger.debug("Training on %s, rank %d, with %s", device, rank, recipe)
    student = network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    teacher = copy.deepcopy(student).requires_grad_(False)
    _set_training_mode(student, recipe)
    optimizer = _create_optimizer(student, recipe)
    components: dict[str, Any] = {"student": student, "teacher": teacher, "optimiser": optimizer}  # checkpoint keys
    progress = TrainingProgress()
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint, device, weights_only=True)
        for name, component in components.items():
            component.load_state_dict(state[name])
        progress = TrainingProgress(**state["progress"])
        logger.info("Resuming at step %d", progress.step)
    objective: nn.Module = Objective(student, recipe)
    if distributed.is_initialized():
        objective = nn.parallel.DistributedDataParallel(objective)
    seed = hash((recipe.seed, rank, progress.step)) % 2**31
    torch.manual_seed(seed)
    output_network = teacher if recipe.keep == "teacher" else student

    last_checkpoint_s, last_step_s = time.monotonic(), 0.0
    fraction = progress.compute_fraction(recipe)
    for images, instance_maps, targets, has_box_only in _generate_batches(assets, recipe, device, seed, worker_count):
        if fraction >= 1:
            break
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * compute_learning_rate_factor(recipe, fraction)
        terms = objective(images, instance_maps, targets, teacher if has_box_only else None, fraction)
        optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(student.parameters(), 5.0)
        optimizer.step()
        progress.step += 1
        box_losses.update_ema_teacher(teacher, student, compute_ema_decay(recipe, progress.step))

        now_s = time.monotonic()
        progress.seconds, last_step_s = progress.seconds + now_s - (last_step_s or now_s), now_s
        previous_fraction, fraction = fraction, _synchronize_fraction(progress.compute_fraction(recipe), device)
        passed_milestone = int(previous_fraction * 5) < int(fraction * 5) < 5
        should_evaluate = evaluate is not None and passed_milestone and progress.step >= _MIN_EVALUATION_STEP
        if rank == 0 and (should_evaluate or fraction >= 1 or progress.step % _REPORT_INTERVAL_STEPS == 0):
            row = {"step": progress.step} | {name: term.item() for name, term in terms.items()}
            progress.history.append(row | (evaluate(output_network.eval()) if evaluate and should_evaluate else {}))
            _set_training_mode(student, recipe)
            if on_progress:
                on_progress(min(fraction, 1.0), progress.history[-1])
        if checkpoint and rank == 0 and now_s - last_checkpoint_s > _CHECKPOINT_INTERVAL_S:
            with open_atomic(checkpoint) as temporary_path:
                state_dicts = {name: component.state_dict() for name, component in components.items()}
                torch.save(state_dicts | {"progress": asdict(progress)}, temporary_path)
            last_checkpoint_s = now_s
    return output_network.eval(), progress


def _set_training_mode(student: Network, recipe: Recipe) -> None:
    # Batch normalisation statistics from a few scenes of one pen are worse than those of a trained model.
    trained_module = student.edge_head if recipe.edges_only else student
    trained_module.train(not recipe.keep_start)


def _initialize_device(name: str) -> tuple[torch.device, int]:
    """Return this process's device and rank. Under `torchrun`, also join the process group."""
    device = resolve_torch_device(name)
    if "RANK" not in os.environ:
        return device, 0
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device, distributed.get_rank()


def _synchronize_fraction(fraction: float, device: torch.device) -> float:
    """Broadcast the progress of rank 0, so that all processes stop at the same step under a time limit."""
    if not distributed.is_initialized():
        return fraction
    tensor = torch.tensor(fraction, device=device)
    distributed.broadcast(tensor, 0)
    return tensor.item()


def _create_optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    """Create the optimiser. Each parameter group has its peak learning rate under the key "peak"."""
    if recipe.optimiser == "sgd":
        sgd_groups = [{"params": network.parameters(), "peak": recipe.learning_rate}]
        return torch.optim.SGD(sgd_groups, momentum=0.9, weight_decay=5e-5)
    groups = [
        {
            "params": [
                parameter
                for name, parameter in network.named_parameters()
                if name.startswith("backbone") == is_backbone and (parameter.ndim > 1) == has_decay
            ],
            "peak": recipe.learning_rate * (0.25 if is_backbone else 1),
            "weight_decay": 0.03 * has_decay,
        }
        for is_backbone in (True, False)
        for has_decay in (True, False)
    ]
    return torch.optim.AdamW(groups, fused=True)


def _generate_batches(
    assets: SceneAssets, recipe: Recipe, device: torch.device, seed: int, worker_count: int | None
) -> Iterator[tuple[Tensor, Tensor, Tensor, bool]]:
    """Yield images, instance maps, targets, and whether any label is box-only."""
    on_gpu = device.type != "cpu"
    if worker_count is None:
        worker_count = min((os.cpu_count() or 2) - 1, 15) if on_gpu else 0
    scenes = _SceneDataset(assets, recipe.size_px, seed)
    recent_batches: deque[tuple[Tensor, Tensor, Tensor, bool]] = deque(maxlen=4)
    loader = DataLoader(scenes, recipe.batch, num_workers=worker_count, pin_memory=device.type == "cuda")
    for images, instance_maps, targets in loader:
        has_box_only = bool(targets[..., COVARIANCE].isnan().any())
        images, instance_maps, targets = (x.to(device, non_blocking=True) for x in (images, instance_maps, targets))
        images = images.permute(0, 3, 1, 2).float()
        yield images, instance_maps, targets, has_box_only
        # Composing scenes is slower than a GPU step, so each batch is used four times, in different orientations.
        if on_gpu:
            recent_batches.append((images, instance_maps, targets, has_box_only))
            for position, (*batch, had_box_only) in enumerate(list(recent_batches)[:-1]):
                yield *_reorient_batch(*batch, transpose=position != 1, flip=position != 0), had_box_only


def _reorient_batch(
    images: Tensor, instance_maps: Tensor, targets: Tensor, *, transpose: bool, flip: bool
) -> tuple[Tensor, Tensor, Tensor]:
    if transpose:
        images, instance_maps = images.transpose(2, 3), instance_maps.transpose(1, 2)
        targets = targets[..., _TRANSPOSED_COLUMNS]
    if flip:
        images, instance_maps, flipped = images.flip(3), instance_maps.flip(2), targets.clone()
        flipped[..., [0, 2, 4]] = instance_maps.shape[2] - targets[..., [2, 0, 4]]  # left, right and centre x
        flipped[..., 7] = -targets[..., 7]  # xy covariance
        targets = flipped * (targets[..., 2:3] > targets[..., :1])
    return images, instance_maps, targets
