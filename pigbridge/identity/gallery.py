"""The re-ID gallery: the pen's pigs at one point in time, with all that is needed to recognise them in later video."""

from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np
from pydantic import BaseModel

from pigbridge.array_utils import Array
from pigbridge.identity.tracklets import TRACKLET_DTYPE
from pigbridge.pen.events import PIG_ID_PREFIX
from pigbridge.store.source import DEFAULT_EMBEDDING_MODEL_ID

FIRST_BATCH_ID = 0


class PaintedNumber(BaseModel):
    """The number painted on a pig's back."""

    number: int
    defect: Literal["mirrored", "illegible", "duplicated"] | None = None
    """Why it needs repainting, if it does. "duplicated" means that it is read on two pigs."""


class GalleryEntry(BaseModel):
    """A pig's appearance, and its state at the end of its last tracklet."""

    id: int
    tracklet_id: int
    confidence: float = 1.0
    """The confidence that this tracklet still shows the animal that had the ID at the start of the day."""
    last_seen_s: float
    """Unix time at which it was last visible."""
    unseen_s: float
    """Seconds of video since then."""
    centre: tuple[float, float]
    box: tuple[float, float, float, float]
    xy_correlation: float
    at_edge: bool
    length_px: float
    embedding: list[float]
    """Its mean re-ID embedding."""
    embedding_sample_count: float
    """The effective number of samples in the embedding."""
    relative_log_volume: float
    """Its log volume relative to the pen's median."""
    volume_sample_count: float
    """The effective number of samples in the log volume."""
    embedding_model_id: str = DEFAULT_EMBEDDING_MODEL_ID
    """The ID of the model that computed the embedding."""
    painted_number: PaintedNumber | None = None


class Occupancy(BaseModel):
    """The state that is needed to detect a new batch."""

    length_px: float | None = None
    """The typical body length of the pigs that were last in the pen."""
    visible_count: float = 0.0
    """The median number of them that were visible at once."""
    last_occupied_s: float | None = None
    """The last time at which the pen was occupied."""
    empty_interval_s: tuple[float, float] | None = None
    """The first and last time since then at which the pen was observed to be empty."""


class Gallery(BaseModel):
    """The known pigs of the current batch. Methods return a new gallery and leave this one unchanged."""

    batch_id: int = FIRST_BATCH_ID
    """The batch ID. It is a label, not an ordinal."""
    pigs: list[GalleryEntry] = []
    """The active pigs, which tracklets are matched against."""
    inactive_pigs: list[GalleryEntry] = []
    """The inactive pigs of this batch, which are not matched until there is evidence of their return."""
    departed_ids: list[int] = []
    """The IDs of pigs that cannot be present: those of earlier batches, and those that left by the events file."""
    is_partial_view: bool = False
    """Whether the camera shows only part of the pen."""
    count_histogram_s: list[float] = []
    """The histogram of visible pig counts, in seconds, over the recent video that is contiguous up to `end_s`."""
    end_s: float | None = None
    """The time of the last frame, on the camera's clock."""
    occupancy: Occupancy = Occupancy()

    @property
    def pig_ids(self) -> list[int]:
        """The IDs of the active pigs."""
        return [entry.id for entry in self.pigs]

    @property
    def batch_pig_ids(self) -> list[int]:
        """The IDs of the active and the inactive pigs."""
        return [entry.id for entry in self.pigs + self.inactive_pigs]

    @property
    def is_first_batch(self) -> bool:
        """Whether no start of a batch has retired a pig, as when it is dated before the first video."""
        return set(self.batch_pig_ids).issuperset(self.departed_ids)

    @property
    def painted_numbers(self) -> dict[int, int]:
        """The painted number of each active or inactive pig that has one, by pig ID."""
        return {
            entry.id: entry.painted_number.number for entry in self.inactive_pigs + self.pigs if entry.painted_number
        }

    @property
    def painted_number_labels(self) -> dict[int, str]:
        """The values of `painted_numbers` as strings."""
        return {pig_id: str(number) for pig_id, number in self.painted_numbers.items()}

    def start_next_day(self) -> "Gallery":
        """Reset the confidences, since identity is evaluated one day at a time.

        Returns:
            A gallery in which every active pig has confidence 1.
        """
        entries = [entry.model_copy(update={"confidence": 1.0}) for entry in self.pigs]
        return self.model_copy(update={"pigs": entries})

    def start_new_batch(self, batch_id: int) -> "Gallery":
        """Retire all pigs, so that no identity carries over and no pig ID is reused.

        Args:
            batch_id: The ID of the new batch.

        Returns:
            An empty gallery that keeps only the retired IDs and the occupancy.
        """
        retired_ids = sorted({*self.departed_ids, *self.batch_pig_ids})
        return Gallery(batch_id=batch_id, departed_ids=retired_ids, occupancy=self.occupancy)

    def deactivate_pigs(self, pig_ids: Collection[int], *, permanently: bool = False) -> "Gallery":
        """Stop matching tracklets against some pigs.

        Args:
            pig_ids: The pigs to deactivate.
            permanently: Whether a person has stated that they left. Then not even committed tracklets reactivate them.

        Returns:
            A gallery in which these pigs are inactive.
        """
        changes = {
            "pigs": [entry for entry in self.pigs if entry.id not in pig_ids],
            "inactive_pigs": self.inactive_pigs + [entry for entry in self.pigs if entry.id in pig_ids],
            "departed_ids": sorted({*self.departed_ids, *pig_ids}) if permanently else self.departed_ids,
        }
        return self.model_copy(update=changes)

    def reactivate_pigs(self, pig_ids: Collection[int]) -> "Gallery":
        """Resume matching against inactive pigs, which may now be anywhere in the pen.

        Args:
            pig_ids: The pigs to reactivate. IDs that are not inactive are ignored.

        Returns:
            A gallery in which these pigs are active, with `unseen_s` reset to 0.
        """
        returned = [entry.model_copy(update={"unseen_s": 0.0}) for entry in self.inactive_pigs if entry.id in pig_ids]
        changes = {
            "pigs": sorted(self.pigs + returned, key=lambda entry: entry.id),
            "inactive_pigs": [entry for entry in self.inactive_pigs if entry.id not in pig_ids],
            "departed_ids": sorted(set(self.departed_ids) - {entry.id for entry in returned}),
        }
        return self.model_copy(update=changes)


def convert_to_tracklets(entries: list[GalleryEntry]) -> Array:
    """Represent each entry as a tracklet of zero duration, with `clock_s` counting back from the gallery's time."""
    tracklets = np.zeros(len(entries), TRACKLET_DTYPE)
    for tracklet, entry in zip(tracklets, entries, strict=True):
        tracklet["tracklet_id"], tracklet["time_s"], tracklet["clock_s"] = (
            entry.tracklet_id,
            entry.last_seen_s,
            -entry.unseen_s,
        )
        tracklet["centre"], tracklet["box"], tracklet["xy_correlation"] = entry.centre, entry.box, entry.xy_correlation
        tracklet["at_edge"], tracklet["length_px"], tracklet["confidence"] = entry.at_edge, entry.length_px, 1
    return tracklets


def find_pig_by_label(text: str, pig_ids: Iterable[int], *label_maps: dict[int, str]) -> int | None:
    """Resolve a user's reference to a pig. Labels take precedence over pig IDs, since tags are often numeric too.

    Args:
        text: A label, compared without case, or a pig ID with or without `PIG_ID_PREFIX`.
        pig_ids: The pigs that may match.
        *label_maps: Labels by pig ID, such as names, tags and painted numbers, in order of precedence.

    Returns:
        The pig ID, or None if there is no match.
    """
    pig_ids = set(pig_ids)
    for labels in label_maps:
        for pig_id, label in labels.items():
            if pig_id in pig_ids and label.casefold() == text.casefold():
                return pig_id
    digits = text.removesuffix(".0").removeprefix(PIG_ID_PREFIX)
    return int(digits) if digits.isdecimal() and int(digits) in pig_ids else None
