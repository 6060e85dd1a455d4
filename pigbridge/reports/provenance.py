"""Records the version, models and settings that produced the results."""

from itertools import groupby
from typing import Any

import pigbridge
from pigbridge.derive.metrics_cache import compute_code_key
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.pen.settings import OPTION_FLAGS
from pigbridge.store.repository import STORE_FORMAT

_PUBLIC_KEYS = {
    "mot_fingerprint": "tracks",
    "has_external_ids": "own_ids",
    "has_all_masks": "all_masks",
    "embedding_model_id": "looks",
    "ocr_model_id": "reader",
}
"""The key in `provenance.json` of each `InferenceConfig` field that has another name there."""


def build_provenance(derived: DerivedResults) -> dict[str, Any]:
    """Return the content of `provenance.json` as JSON types."""
    settings = derived.settings
    inference_configs: dict[str, dict[str, Any]] = {}
    for day, spans in derived.timeline.days.items():
        for (version, inference_config), _ in groupby(
            (span.source.version, span.source.inference_config) for span in spans
        ):
            values = inference_config.model_dump(exclude_none=True)
            config = {"version": version} | {_PUBLIC_KEYS.get(name, name): values[name] for name in values}
            entry = inference_configs.setdefault(repr(config), config | {"first_day": day and str(day)})
            entry["last_day"] = day and str(day)
    return {
        "version": pigbridge.__version__,
        "code": compute_code_key(),
        "store_format": STORE_FORMAT,
        "observed_with": list(inference_configs.values()),
        "timezone": settings.zone.key,
        "options": {OPTION_FLAGS[name]: value for name, value in settings.saved_options.items()},
        "head_counts": [
            {"pigs": count.pig_count, "since": count.effective_from and str(count.effective_from)}
            for count in settings.head_counts
            if count.pig_count
        ],
        "mean_weights": [
            {"kg": weight.weight_kg, "day": weight.day and str(weight.day)} for weight in settings.mean_weights
        ],
        "batches": [
            {"day": str(batch.day), "by": "the events file" if batch.is_declared else "the video"}
            for batch in derived.identity_repository.metadata.batches
        ],
        "pen": settings.pen.model_dump(mode="json", exclude_defaults=True),
    }
