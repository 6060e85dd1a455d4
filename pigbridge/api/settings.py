"""Validation of a command's pen file and options, and their persistence in the store."""

from datetime import date

from pigbridge.derive.effective_dates import apply_mean_weight_correction
from pigbridge.derive.pipeline import derive_results, validate_inputs
from pigbridge.pen.settings import InferenceOptions, Options, PenLike, Settings
from pigbridge.store.documents import Documents
from pigbridge.store.repository import Store
from pigbridge.video.frame import Size


def validate_settings(
    store: Store | None, pen: PenLike, options: Options, size: Size | None = None, *, incoming_day: date | None = None
) -> Settings:
    """Return the settings that `save_settings` would write. Until there are sources, an unreadable sheet raises."""
    settings = _merge_settings(store, pen, options, None, size, incoming_day)
    validate_inputs(settings, settings.reference_size, strict=not (store and store.has_sources))
    return settings


def save_settings(
    store: Store,
    pen: PenLike = None,
    options: Options | None = None,
    size: Size | None = None,
    *,
    inference_options: InferenceOptions | None = None,
    incoming_day: date | None = None,
    reload_pen_file: bool = True,
) -> Settings:
    """Merge a pen file and options into the saved settings, and write them.

    The writer lock is held, so concurrent commands do not overwrite each other's options.

    Args:
        store: The store whose settings are updated.
        pen: A pen file or `Pen`. None reloads the saved pen file, if there is one.
        options: The command's options. Omitted ones keep their saved values.
        size: The frame size, used only if the settings have none yet.
        inference_options: The fields that are set replace the saved ones.
        incoming_day: The last date of the video that the command is about to add, if any.
        reload_pen_file: If false, `pen` and `options` are ignored and the pen file is not read.

    Returns:
        The saved settings.

    Raises:
        InputError: The pen file or an option is invalid, or an undated mean weight would replace an older day's.
        StoreError: The store cannot be written.
    """
    with store.lock_for_writing():
        if reload_pen_file:
            settings = _merge_settings(store, pen, options, inference_options, size, incoming_day)
        else:
            settings = Settings.load(store)
            settings.reference_size = settings.reference_size or size
        validate_inputs(settings, settings.reference_size, strict=False)
        settings.save(store)
    return settings


def _merge_settings(
    store: Store | None,
    pen: PenLike,
    options: Options | None,
    inference_options: InferenceOptions | None,
    size: Size | None,
    incoming_day: date | None,
) -> Settings:
    saved = Settings.load(store)
    settings = saved.with_updates(pen, options, inference_options)
    settings.reference_size = settings.reference_size or size
    weight_kg = settings.pending_options.get("mean_weight_kg")
    if store and settings.mean_weights and weight_kg not in (None, saved.pending_options.get("mean_weight_kg")):
        # The new pen file and its sheets may have started a batch, so they are applied to a copy of the store.
        store_copy = store.with_documents(Documents(store.database.copy_to_memory()))
        settings.save(store_copy)
        derived = derive_results(store_copy)
        if derived.days:
            settings.mean_weights = derived.settings.mean_weights[: len(settings.mean_weights)]  # with current dates
            gallery = derived.day_states[derived.days[-1].date].population.gallery
            batches = derived.identity_repository.metadata.batches
            apply_mean_weight_correction(settings, derived.days, gallery, batches, incoming_day)
    return settings
