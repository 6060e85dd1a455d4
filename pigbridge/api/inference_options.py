"""Conversion of the inference arguments of `run` to the options that the output directory saves, and back."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pigbridge.errors import InputError
from pigbridge.pen.config import format_validation_error
from pigbridge.pen.settings import InferenceOptions
from pigbridge.vision.engines import CpuAllocation
from pigbridge.vision.image_inference import ModelLike
from pigbridge.vision.model import BUNDLED_MODEL_PATH, Model, resolve_model


def parse_inference_options(model: ModelLike, **arguments: Any) -> InferenceOptions:
    """Return options in which exactly the given arguments are set. A `Model` is saved as the path of its file."""
    values = {name: value for name, value in arguments.items() if value not in (None, "")}
    if model:
        path = model.path if isinstance(model, Model) else Path(model)
        values["model"] = None if path == BUNDLED_MODEL_PATH else path
    if "tracks" in values and "detector" in values:
        raise InputError("Give --tracks or --detector, not both: the tracks already contain the boxes.")
    try:
        return InferenceOptions(**values)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from error


def build_pipeline_arguments(
    options: InferenceOptions, explicit: InferenceOptions, model: ModelLike, device: str
) -> Mapping[str, Any]:
    """Load the model of the merged `options`, and return the arguments that `build_pipeline` and `Bridge` share."""
    for name in {"model", "detector", "segmenter"} - explicit.model_fields_set:
        if isinstance(path := getattr(options, name), Path) and not path.exists():
            raise InputError(
                f"The saved --{name} {path} does not exist. Give its new path, or remove the option with "
                f"`pigbridge forget --option {name}`."
            )
    # Decoding and tracking run concurrently with the network, and need the other half of the cores.
    cpu_allocation = CpuAllocation(max((os.cpu_count() or 2) // 2, 1))
    return {
        "model": resolve_model(model or options.model, device, cpu_allocation),
        "device": device,
        "detector": options.detector,
        "pig_class": options.pig_class,
        "segmenter": options.segmenter and str(options.segmenter),
        "masks": options.masks or "sampled",
    }
