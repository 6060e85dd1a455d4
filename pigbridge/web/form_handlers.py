"""Form handlers. Each validates one form and returns the edit that it requests, without saving it."""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import replace

from pigbridge.errors import FieldError, InputError
from pigbridge.health.motionless import MOTIONLESS
from pigbridge.identity.gallery import find_pig_by_label
from pigbridge.pen.edit_log import Edit, EntryChange, load_edits
from pigbridge.pen.entries import BATCH_KINDS, Entry, format_timestamp, merge_names
from pigbridge.pen.events import PIG_ID_PREFIX
from pigbridge.pen.weigh_sheet import MAX_WEIGHT_KG, MIN_WEIGHT_KG, ScaleWeight
from pigbridge.reports.care_events import CARE_EVENT_LABELS
from pigbridge.reports.pen_summary import AlertReason, format_day
from pigbridge.vision.tensor_layout import MAX_PIGS
from pigbridge.web import form_fields
from pigbridge.web.form_submission import STALE_PAGE_MESSAGE, SubmittedForm


def _format_label(pig_id: int | None) -> str:
    return "" if pig_id is None else f"{PIG_ID_PREFIX}{pig_id}"


def _set_ear_tag(form: SubmittedForm) -> Edit:
    """Set, change or remove a pig's name."""
    pig_id, tag = form.parse_pig_id("pig"), form_fields.parse_text("tag", form["tag"])
    overview, pen_file_names = form.pen.required_overview, form.current_config.names
    names = merge_names(pen_file_names, form.pen.entries)
    entry = Entry("tag", "", _format_label(pig_id))
    if form["position"]:
        position = form.parse_position("position")
        layouts = (snapshot.layout for snapshot in overview.snapshots.values())
        if any(
            layout.time_s == position.time_s and layout.positions_px.get(pig_id) != position.position_px
            for layout in layouts
        ):
            raise InputError(STALE_PAGE_MESSAGE)  # A provisional day has been solved again.
        entry = replace(form.pen.build_correction(position, entry.pig_label), kind="tag")
    if re.fullmatch(r"(?i)pig\s*#?\d+.*", tag):
        raise FieldError("tag", "that is how the reports number the pigs. Type what its ear tag says.")
    for other_id, name in (overview.names | names).items():
        if name.casefold() == tag.casefold() and other_id != pig_id and other_id in overview.batch_ids:
            raise FieldError(
                "tag", f"pig {other_id} has that tag. If this is pig {other_id}, say so below. Else rename it first."
            )
    if not (tag or pig_id in names or form.pen.find_entry(entry.subject)):
        raise FieldError("tag", "type its ear tag.")
    title = f"Pig {pig_id} is {tag}" if tag else f"Pig {pig_id} has no ear tag"
    return form.build_edit(title, replace(entry, tag=tag, pen_file_tag=pen_file_names.get(pig_id, "")))


def _correct_identity(form: SubmittedForm) -> Edit:
    """Assign the pig at a position in a snapshot to another pig ID."""
    pig_id, position = form.parse_pig_id("actual-pig"), form.parse_position("position")
    return form.build_edit(
        f"{form.format_pig(pig_id)} is the one seen at {form.pen.format_time(position.time_s)}",
        form.pen.build_correction(position, _format_label(pig_id)),
    )


def _answer_question(form: SubmittedForm) -> Edit:
    """Assign a pig ID to each of the two tracklets of an uncertain association."""
    first_id, second_id = form.parse_pig_id("first-pig"), form.parse_pig_id("second-pig")
    first_position, second_position = form.parse_position("first-position"), form.parse_position("second-position")
    pigs_text = (
        f"Both are {form.format_pig(first_id)}"
        if first_id == second_id
        else f"{form.format_pig(first_id)}, then {form.format_pig(second_id)}"
    )
    return form.build_edit(
        f"{pigs_text}, at {form.pen.format_time(second_position.time_s)}",
        form.pen.build_correction(first_position, _format_label(first_id)),
        form.pen.build_correction(second_position, _format_label(second_id)),
        is_confirmation=any(
            association.later_position == second_position and association.pig_id == first_id == second_id
            for association in form.pen.required_overview.uncertain_associations
        ),
    )


def _acknowledge_alerts(form: SubmittedForm) -> Edit:
    """Mark an alert group as seen, but only for the rules that the page showed."""
    entries = [
        _build_seen_entry(form, group.pig_id, reason)
        for group in form.pen.summary.alert_groups
        for reason in group.reasons
        if group.title == form["group"] and reason.rule in form["rules"].split(",")
    ]
    if not entries:
        raise InputError(STALE_PAGE_MESSAGE)
    return form.build_edit(f"{form['group']}: the alert has been seen", *entries)


def _build_seen_entry(form: SubmittedForm, pig_id: int | None, reason: AlertReason) -> Entry:
    time = format_timestamp(int(reason.opened_at_s), form.pen.settings.zone) if reason.opened_at_s else str(reason.date)
    position = reason.position if reason.rule == MOTIONLESS else None
    x_px, y_px = form.pen.scale_position(position.position_px) if position else (None, None)
    return Entry("seen", time, _format_label(pig_id), x_px, y_px, note=reason.rule)


def _record_care_event(form: SubmittedForm) -> Edit:
    """Record that a pig was treated, left the pen or came back."""
    pig_id, kind, day = form.parse_pig_id("pig"), form["kind"], form.parse_past_date("date")
    if kind not in CARE_EVENT_LABELS:
        raise InputError(STALE_PAGE_MESSAGE)
    return form.build_edit(
        f"{form.format_pig(pig_id)}: {CARE_EVENT_LABELS[kind].lower()} on {format_day(day)}",
        Entry(kind, str(day), _format_label(pig_id), note=form_fields.parse_text("note", form["note"])),
    )


def _record_weights(form: SubmittedForm) -> Edit:
    """Record the pen's mean weight, the weights of single pigs, or both."""
    day = form.parse_past_date("date")
    pig_ids_by_field = {"mean": None} | {f"kg-{pig_id}": pig_id for pig_id in form.pen.required_overview.batch_ids}
    if any(field.startswith("kg-") and form[field] and field not in pig_ids_by_field for field in form.fields):
        raise InputError(STALE_PAGE_MESSAGE)
    weights = [
        weight
        for field, pig_id in pig_ids_by_field.items()
        if (weight := _parse_weight(form, field, Entry("weight", str(day), _format_label(pig_id))))
    ]
    if not weights:
        raise FieldError("mean", "type the pen's mean weight, or the weights of some pigs.")
    weights_text = f"{weights[0].weight_kg:g} kg" if len(weights) == 1 else f"{len(weights)} weights"
    return form.build_edit(f"Weighing of {format_day(day)}: {weights_text}", *weights)


def _parse_weight(form: SubmittedForm, field: str, entry: Entry) -> Entry | None:
    """Return `entry` with the field's weight, if any. Reject one whose pig and day a sheet or another page has."""
    weight_kg = form_fields.parse_quantity(field, form[field], form_fields.WEIGHT_UNITS, MIN_WEIGHT_KG, MAX_WEIGHT_KG)
    if not weight_kg:
        return None
    entry, overview = replace(entry, weight_kg=round(weight_kg, 2)), form.pen.required_overview
    if (other := form.pen.find_entry(entry.subject)) and other.id != entry.id:
        is_repeated_or_revised = other == entry or any(other in edit.entries for edit in form.own_edits)
        if entry.id or not is_repeated_or_revised:
            raise FieldError(field, f"{other.location} has {other.weight_kg:g} kg for that day. Edit it under Entries.")
    for row in (row for row in form.sheet_rows if isinstance(row, ScaleWeight) and row.day == entry.day):
        # A label that matches no pig stays a string, so that it is not mistaken for the pen's mean.
        pig = row.pig_label and (find_pig_by_label(row.pig_label, overview.batch_ids, overview.names) or row.pig_label)
        if pig == entry.pig_id:
            raise FieldError(field, f"{row.location} has {row.weight_kg:g} kg for that day. Change it there.")
    return entry


def _record_batch_event(form: SubmittedForm) -> Edit:
    """Start a new batch, with an optional head count and mean weight, or end a mistaken one."""
    if form["kind"] == "same batch":
        entry = _parse_batch_denial(form, "start-date")
        return _update_initial_weight(form, form.build_edit(f"The pigs of {format_day(entry.day)} are the same", entry))
    entry = _parse_batch_start(form)
    weight = _parse_weight(form, "initial-mean", Entry("weight", str(entry.day)))
    return form.build_edit(f"A new batch from {format_day(entry.day)}", entry, *filter(None, [weight]))


def _parse_batch_start(form: SubmittedForm) -> Entry:
    day = form_fields.parse_date("start-date", form["start-date"])
    time_of_day = form_fields.parse_time("start-time", form["start-time"])
    time = str(day) if time_of_day == dt.time.min else f"{day} {time_of_day}"
    return Entry("new batch", time, head_count=form_fields.parse_count("count", form["count"], MAX_PIGS))


def _parse_batch_denial(form: SubmittedForm, field: str) -> Entry:
    """Build the "same batch" entry for the batch that starts within a day of the date in `field`."""
    day, start_dates = form_fields.parse_date(field, form[field]), form.pen.batch_start_dates
    start_date = min(start_dates, key=lambda other: abs(other - day), default=dt.date.min)
    if (entry := Entry("same batch", str(day))) in form.pen.entries:  # The form has been sent again.
        return entry
    if abs(start_date - day).days > 1:
        hint = f" The latest one starts on {format_day(start_dates[-1])}." if start_dates else ""
        raise InputError(f"No batch starts on {format_day(day)}.{hint}")
    return Entry("same batch", str(start_date))


def _update_initial_weight(form: SubmittedForm, edit: Edit) -> Edit:
    """If `edit` moves or removes a batch's start, do the same to the mean weight that was entered with it."""
    batch, after = edit.entry_changes[0] if edit.entry_changes else (None, None)
    if batch and batch.kind == "new batch" and (weight := form.pen.find_entry(Entry("weight", str(batch.day)).subject)):
        moved_weight = replace(weight, time=str(after.day)) if after and after.kind == "new batch" else None
        logged_ids = ({entry.id for entry in logged.entries} for logged in load_edits(form.pen.store))
        if moved_weight != weight and any({batch.id, weight.id} <= ids for ids in logged_ids):
            edit.entry_changes.append(EntryChange(weight, moved_weight))
            edit.title += f". Its mean weight of {weight.weight_kg:g} kg was {'moved' if moved_weight else 'deleted'}"
    return edit


def _change_entry(form: SubmittedForm) -> Edit:
    """Delete one entry, or change its values."""
    before = next((entry for entry in form.pen.entries if str(entry.id) == form["entry"]), None)
    if before is None:
        raise InputError(STALE_PAGE_MESSAGE)
    after = None if form["delete"] else _parse_changed_entry(form, before)
    edit = Edit(
        title=f"{before.location} {'changed' if after else 'deleted'} ({form.pen.describe_entry(after or before)})",
        entry_changes=[] if after == before else [EntryChange(before, after)],
        reassigns_pigs=before.kind in ("is", *BATCH_KINDS),
    )
    return _update_initial_weight(form, edit)


def _parse_changed_entry(form: SubmittedForm, entry: Entry) -> Entry:
    if entry.kind == "new batch":
        return _parse_batch_start(form)
    if entry.kind == "same batch":
        return _parse_batch_denial(form, "date")
    if entry.kind == "is":
        return replace(entry, pig_label=_format_label(form.parse_pig_id("actual-pig")))
    if entry.kind not in ("weight", *CARE_EVENT_LABELS):
        raise InputError(STALE_PAGE_MESSAGE)
    entry = replace(entry, time=str(form.parse_past_date("date")), note=form_fields.parse_text("note", form["note"]))
    if entry.kind != "weight":
        return entry
    if weight := _parse_weight(form, "weight", entry):
        return weight
    raise FieldError("weight", "type the weight, or delete the entry.")


FORM_HANDLERS: dict[str, Callable[[SubmittedForm], Edit]] = {
    "name": _set_ear_tag,
    "correct": _correct_identity,
    "answer": _answer_question,
    "seen": _acknowledge_alerts,
    "care": _record_care_event,
    "weigh": _record_weights,
    "batch": _record_batch_event,
    "entry": _change_entry,
}
"""The handler for each value of a form's hidden `action` field."""
