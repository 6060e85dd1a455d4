"""Maps painted numbers to pigs. Each number belongs to one pig for the duration of its batch.

`pig_ids` holds the pig ID of each tracklet. Dictionaries of numbers are keyed by pig ID.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.config import PaintedNumberConfig
from pigbridge.identity.gallery import Gallery, PaintedNumber
from pigbridge.identity.number_scores import NumberScores


@dataclass(frozen=True)
class NumberCandidates:
    """The pigs that can receive a painted number."""

    pig_ids: list[int]
    """All pigs, before any is added for a number."""
    new_pig_ids: list[int]
    """Those of them that first appeared in this video."""
    vacancy_count: int
    """How many pigs may be added."""
    allow_unconfirmed: bool = True
    """Whether a pig may get a number that its tracklets do not show, since those may be misassigned."""


def assign_painted_numbers(
    scores: NumberScores,
    pig_ids: Array,
    candidates: NumberCandidates,
    current_numbers: dict[int, int],
    previous_numbers: dict[int, int],
    new_ids: Iterator[int],
    config: PaintedNumberConfig,
) -> dict[int, int]:
    """Assign each newly detected number to a pig.

    Args:
        scores: The OCR evidence for each tracklet.
        pig_ids: Each tracklet's pig, from the video alone.
        candidates: The pigs that can receive a number.
        current_numbers: The numbers that the active pigs already have.
        previous_numbers: The numbers of inactive pigs, and those assigned when this video was last solved.
        new_ids: Allocates the ID of a pig that is added for a number.
        config: The thresholds for accepting and replacing a number.

    Returns:
        The number of each pig that has one, including the current numbers.
    """
    numbers, vacancy_count, unmatched_numbers = dict(current_numbers), candidates.vacancy_count, []

    def rank_unnumbered_pigs(number: int) -> tuple[dict[int, float], list[int]]:
        """Return each pig's legible reads of `number`, and the unnumbered pigs in ascending order of those."""
        counts = {pig_id: scores.legible_counts[pig_ids == pig_id, number].sum() for pig_id in candidates.pig_ids}
        unnumbered_ids = [
            pig_id for pig_id in candidates.pig_ids if pig_id not in numbers and pig_id not in previous_numbers
        ]
        return counts, sorted(unnumbered_ids, key=counts.__getitem__)

    for number in scores.detect_new_numbers(current_numbers.values(), len(candidates.pig_ids), config):
        counts, unnumbered_ids = rank_unnumbered_pigs(number)
        owner_id = next(
            (pig_id for pig_id, previous in previous_numbers.items() if previous == number and pig_id not in numbers),
            None,
        )
        if owner_id is not None:
            numbers[owner_id], vacancy_count = number, vacancy_count - (owner_id not in candidates.pig_ids)
        elif (
            unnumbered_ids
            and counts[unnumbered_ids[-1]]
            > config.min_support_fraction * scores.read_counts[pig_ids == unnumbered_ids[-1]].sum()
        ):
            numbers[unnumbered_ids[-1]] = number
        else:
            unmatched_numbers.append(number)
    for number in unmatched_numbers:
        counts, unnumbered_ids = rank_unnumbered_pigs(number)
        if eligible_ids := [
            pig_id
            for pig_id in unnumbered_ids
            if candidates.allow_unconfirmed and (pig_id in candidates.new_pig_ids or vacancy_count <= 0)
        ]:
            owner_id = eligible_ids[-1]
        elif vacancy_count > 0:
            owner_id, vacancy_count = next(new_ids), vacancy_count - 1
        else:
            contradicted_ids = (
                pig_id
                for pig_id in current_numbers
                if counts[pig_id] > config.override_ratio * (scores.legible_counts[:, numbers[pig_id]].sum() + 0.5)
            )
            owner_id = max(contradicted_ids, key=counts.__getitem__, default=None)
        if owner_id is not None:
            numbers[owner_id] = number
    return numbers


def filter_confirmed_numbers(
    scores: NumberScores,
    pig_ids: Array,
    numbers: dict[int, int],
    current_numbers: dict[int, int],
    config: PaintedNumberConfig,
) -> dict[int, int]:
    """Return `numbers` without the new ones whose evidence lies almost entirely on other pigs' tracklets."""
    log_odds = scores.log_odds[:, list(numbers.values())].clip(0)
    best_log_odds = log_odds * (log_odds == log_odds.max(axis=1, keepdims=True, initial=0))
    support = dict(zip(numbers, best_log_odds.T, strict=True))
    return {
        pig_id: number
        for pig_id, number in numbers.items()
        if current_numbers.get(pig_id) == number
        or support[pig_id][pig_ids == pig_id].sum() > config.min_support_fraction * support[pig_id].sum()
    }


def find_verified_pigs(
    scores: NumberScores | None,
    pig_ids: Array,
    numbers: dict[int, int],
    current_numbers: dict[int, int],
    config: PaintedNumberConfig,
) -> set[int]:
    """Return the pigs that showed the number which they already had, and which no other pig shows."""
    if not scores:
        return set()
    duplicates = _find_duplicate_numbers(scores, pig_ids, numbers, config)
    unchanged = {
        pig_id: number
        for pig_id, number in numbers.items()
        if current_numbers.get(pig_id) == number and number not in duplicates
    }
    return {pig_id for pig_id, number in unchanged.items() if scores.legible_counts[pig_ids == pig_id, number].any()}


def update_gallery_numbers(
    gallery: Gallery,
    scores: NumberScores,
    pig_ids: Array,
    numbers: dict[int, int],
    config: PaintedNumberConfig,
    *,
    infer_missing_number: bool,
) -> Gallery:
    """Record each pig's number and the condition of its paint.

    Args:
        gallery: The gallery at the end of the video.
        scores: The OCR evidence for each tracklet.
        pig_ids: Each tracklet's final pig.
        numbers: The number of each pig that has one.
        config: The thresholds for judging the paint.
        infer_missing_number: Whether the only unnumbered pig gets the only number missing from a sequence.

    Returns:
        The updated gallery. An inactive pig loses its number if another pig has since been painted with it.
    """
    painted = _assess_paint(
        scores,
        pig_ids,
        numbers,
        {entry.id: entry.painted_number for entry in gallery.pigs if entry.painted_number},
        config,
    )
    if infer_missing_number:
        for pig_id, number in _infer_missing_number(numbers, gallery.pig_ids, config).items():
            if not _find_dominant_numbers(scores, pig_ids == pig_id, number, config):
                painted[pig_id] = PaintedNumber(number=number, defect="illegible")
    used_numbers = {painted_number.number for painted_number in painted.values()}
    changes = {
        "pigs": [entry.model_copy(update={"painted_number": painted.get(entry.id)}) for entry in gallery.pigs],
        "inactive_pigs": [
            entry.model_copy(update={"painted_number": None})
            if entry.painted_number and entry.painted_number.number in used_numbers
            else entry
            for entry in gallery.inactive_pigs
        ],
    }
    return gallery.model_copy(update=changes)


def _infer_missing_number(
    numbers: dict[int, int], active_ids: list[int], config: PaintedNumberConfig
) -> dict[int, int]:
    """Pair the only unnumbered pig with the only gap in a consecutive sequence, or return an empty dictionary."""
    unnumbered_ids, used_numbers = [pig_id for pig_id in active_ids if pig_id not in numbers], set(numbers.values())
    if len(unnumbered_ids) != 1 or len(used_numbers) < config.min_numbers_for_inference:
        return {}
    first_number = 1 if max(used_numbers) <= len(active_ids) else min(used_numbers)
    missing_numbers = set(range(first_number, first_number + len(active_ids))) - used_numbers
    is_unambiguous = len(missing_numbers) == 1 and (first_number == 1 or max(missing_numbers) < max(used_numbers))
    return {unnumbered_ids[0]: missing_numbers.pop()} if is_unambiguous else {}


def _find_dominant_numbers(
    scores: NumberScores, rows: Array, assigned_number: int, config: PaintedNumberConfig
) -> set[int]:
    """Return the numbers that most reads of the tracklets in `rows` show, and more often than `assigned_number`."""
    legible_counts = scores.legible_counts[rows].sum(axis=0)
    read_count = max(scores.read_counts[rows].sum(), config.min_read_count)
    min_count = max(config.min_dominant_fraction * read_count, legible_counts[assigned_number])
    return set(np.flatnonzero(legible_counts > min_count).tolist())


def _find_duplicate_numbers(
    scores: NumberScores, pig_ids: Array, numbers: dict[int, int], config: PaintedNumberConfig
) -> set[int]:
    """Return the numbers that are dominant both on their assigned pig and on another."""
    on_other_pigs = [
        _find_dominant_numbers(scores, pig_ids == pig_id, numbers.get(pig_id, 0), config)
        for pig_id in set(pig_ids[pig_ids > 0].tolist())
    ]
    on_assigned_pigs = {
        number
        for pig_id, number in numbers.items()
        if number in _find_dominant_numbers(scores, pig_ids == pig_id, 0, config)
    }
    return on_assigned_pigs & set().union(*on_other_pigs)


def _assess_paint(
    scores: NumberScores,
    pig_ids: Array,
    numbers: dict[int, int],
    previous: dict[int, PaintedNumber],
    config: PaintedNumberConfig,
) -> dict[int, PaintedNumber]:
    """Return each pig's number with the condition of its paint, which stays as in `previous` with too few reads."""
    read_counts = {pig_id: scores.read_counts[pig_ids == pig_id].sum() for pig_id in numbers}
    legible_counts = {
        pig_id: scores.legible_counts[pig_ids == pig_id, number].sum() for pig_id, number in numbers.items()
    }
    legibility = {
        pig_id: legible_counts[pig_id] / read_counts[pig_id]
        for pig_id in numbers
        if read_counts[pig_id] >= config.min_read_count
    }
    baseline = max(float(np.median([*legibility.values()] or [0])), config.faded_legibility_ratio)
    painted, duplicates = {}, _find_duplicate_numbers(scores, pig_ids, numbers, config)
    for pig_id, number in numbers.items():
        is_unchanged = pig_id in previous and previous[pig_id].number == number
        painted[pig_id] = previous[pig_id] if is_unchanged else PaintedNumber(number=number)
        if number in duplicates:
            painted[pig_id] = PaintedNumber(number=number, defect="duplicated")
        elif legible_counts[pig_id] and scores.is_mirrored[number]:
            painted[pig_id] = PaintedNumber(number=number, defect="mirrored")
        elif pig_id in legibility:
            is_faded = legibility[pig_id] < config.faded_legibility_ratio * baseline
            painted[pig_id] = PaintedNumber(number=number, defect="illegible" if is_faded else None)
    return painted
