"""Hyperparameters of a training run, and their presets. "The paper" is the one cited in `box_losses`."""

from dataclasses import dataclass, replace
from typing import Literal

BoxMethod = Literal["paper", "boxinst", "boxteacher"]


@dataclass(frozen=True)
class Recipe:
    """Hyperparameters of one training run. The defaults fine-tune the bundled model on a CPU.

    Training ends at whichever limit is reached first. Only step limits give reproducible weights.

    The `repr` is hashed into the checkpoint's name, so renaming the class or a field prevents runs from resuming.

    Attributes:
        minutes: Time limit, or None.
        steps: Step limit, or None.
        steps_per_image: Step limit for each training image, used if `steps` is None.
        keep_start: Whether to preserve an initial model that is already trained on pigs: its batch normalisation
            statistics and early layers are frozen, and the teacher's EMA decay has no warm-up.
        keep_mask_head: Whether to freeze the mask head. Its losses still propagate to the layers before it.
        backbone: The backbone of a new network.
        batch: Scenes in each step, for each process.
        size_px: The side of each scene.
        prompts: The number of masks trained in each scene.
        edge_prompts: How many of those also train the edge head. Each costs about a tenth of a scene.
        edges_only: Whether to freeze everything except the edge head.
        learning_rate: The peak learning rate.
        optimiser: "sgd" uses the paper's warm-up and step decay by factors of ten. "adamw" uses linear decay.
        binary_detection: Whether to use the paper's Eq. 4 instead of the quality focal and GIoU losses.
        box_method: The mask loss for box-only labels.
        colour_dilations: Kernel dilations of the pairwise colour loss.
        keep: Which network is saved. The teacher is the exponential moving average (EMA) of the student.
        seed: The random seed.
        device: The torch device, or "auto".
    """

    minutes: float | None = 10.0
    steps: int | None = None
    steps_per_image: int | None = 20
    keep_start: bool = True
    keep_mask_head: bool = False
    backbone: str = "mobilenet"
    batch: int = 4
    size_px: int = 320
    prompts: int = 8
    edge_prompts: int = 0
    edges_only: bool = False
    learning_rate: float = 6e-4
    optimiser: Literal["adamw", "sgd"] = "adamw"
    binary_detection: bool = False
    box_method: BoxMethod = "paper"
    colour_dilations: tuple[int, ...] = (1,)
    keep: Literal["teacher", "student"] = "student"
    seed: int = 0
    device: str = "auto"

    def resolve_steps(self, image_count: int) -> "Recipe":
        """Return the recipe with `steps` derived from `steps_per_image`, unless `steps` is already set."""
        if self.steps is not None or self.steps_per_image is None:
            return self
        return replace(self, steps=self.steps_per_image * image_count)


IMAGENET_RECIPE = Recipe(steps_per_image=None, keep_start=False, batch=8, learning_rate=2.5e-3, keep="teacher")
"""For a new network with an ImageNet-pretrained backbone."""
PAPER_RECIPE = replace(
    IMAGENET_RECIPE,
    minutes=None,
    steps=36_000,
    backbone="resnet50",
    batch=4,
    size_px=640,
    prompts=16,
    learning_rate=0.04,
    optimiser="sgd",
    binary_detection=True,
    keep="student",
)
