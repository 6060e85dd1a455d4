"""A pig's presence, as the state that its events give in order."""

from datetime import date, timedelta

import pytest

from pigbridge.derive.population import PenPopulation, is_pig_gone
from pigbridge.identity.gallery import Gallery, GalleryEntry
from pigbridge.pen.events import Event
from pigbridge.pen.settings import HeadCount

FIRST_DAY = date(2027, 1, 2)


def create_events(text, labels=("pig 1",)):
    """Parse events such as "left 0, joined 1", whose numbers are day indexes. They use `labels` in turn."""
    rows = [row.split() for row in text.split(", ") if row]
    return [
        Event(0.0, FIRST_DAY + timedelta(int(day)), kind, labels[index % len(labels)], None, f"row {index}")
        for index, (kind, day) in enumerate(rows)
    ]


def advance_population(events):
    """Return the population on day 5 of a pen in which pigs 1 and 2 were found on day 0."""
    population = PenPopulation(events, [], [HeadCount(pig_count=2, effective_from=None)], {1: "Dot"})
    population.begin_day(FIRST_DAY)
    population.gallery = Gallery(pigs=[GalleryEntry.model_construct(id=1), GalleryEntry.model_construct(id=2)])
    for day in range(1, 6):
        population.begin_day(FIRST_DAY + timedelta(day))
    return population


@pytest.mark.parametrize("labels", [("pig 1",), ("dot", "pig 1"), ("pig 1", "1")], ids=str)
@pytest.mark.parametrize(
    ("text", "expected_gone"),
    [
        ("left 0, joined 0", False),
        ("left 2, joined 2", False),
        ("left 2, joined 3", False),
        ("left 1, joined 2, left 2", True),
        ("left 2, joined 2, left 2", True),
        ("left 1, left 2, joined 2", False),
        ("left 1, joined 2, left 2, joined 2", False),
        ("left 2, treated 2, treated 3", True),
    ],
)
def test_last_departure_or_return_decides_presence(text, expected_gone, labels):
    events = create_events(text, labels)
    population = advance_population(events)
    assert population.gallery.pig_ids == ([2] if expected_gone else [1, 2])
    assert population.get_expected_count(population.gallery.batch_id) == len(population.gallery.pigs)
    assert population.diagnostics == []
    assert is_pig_gone(events, is_present=not expected_gone, last_day=population.day) == expected_gone


def test_return_of_another_pig_does_not_cancel_departure():
    assert advance_population(create_events("left 2, joined 2", ("pig 1", "pig 2"))).gallery.pig_ids == [2]


@pytest.mark.parametrize(
    ("text", "is_present", "expected_gone"),
    [("", False, True), ("left 0, treated 1", True, True), ("joined 1", False, False), ("joined 0", False, True)],
)
def test_events_after_last_video_decide_whether_pig_is_gone(text, is_present, expected_gone):
    assert is_pig_gone(create_events(text), is_present=is_present, last_day=FIRST_DAY) == expected_gone
