"""Loads the optional pretrained networks from the local cache, or else downloads them from Hugging Face."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from pigbridge.errors import InputError

logger = logging.getLogger(__name__)


def load_pretrained(model_class: Any, source: str, **options: Any) -> Any:
    """Load a `transformers` model from safetensors, with remote code disabled.

    Args:
        model_class: A class with a `from_pretrained` method.
        source: A Hugging Face model name or a local directory.
        **options: Passed to `from_pretrained`.

    Returns:
        An instance of `model_class`.

    Raises:
        InputError: If the model can be neither found locally nor downloaded.
    """
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    return _load_cached_or_download(
        source, partial(model_class.from_pretrained, source, use_safetensors=True, trust_remote_code=False, **options)
    )


def fetch_timm_weights(name: str) -> dict[str, Any]:
    """Locate or download a network's ImageNet weights.

    Args:
        name: A timm model name, with its weights tag.

    Returns:
        The keyword arguments with which `timm.create_model` loads them.

    Raises:
        InputError: If the weights are not cached and cannot be downloaded.
    """
    from huggingface_hub import hf_hub_download

    weights_path = _load_cached_or_download(name, partial(hf_hub_download, f"timm/{name}", "model.safetensors"))
    return {"pretrained": True, "pretrained_cfg_overlay": {"file": weights_path}}


def _load_cached_or_download(source: str, load: Callable[..., Any]) -> Any:
    try:
        return load(local_files_only=True)
    except (OSError, ValueError):
        logger.debug("%s is not available locally; downloading it", source)
        try:
            return load()
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load the model {source}: it is not a directory with such a model, and it could not be "
                "downloaded from Hugging Face."
            ) from error
