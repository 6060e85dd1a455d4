"""The pages of `serve`.

A form is posted to the URL of the page that contains it, so that a validation error is shown beside its field.
"""

import datetime as dt
import re
import secrets
from typing import Any

from flask import Blueprint, abort, g, redirect, render_template, request, send_from_directory, url_for
from flask.typing import ResponseReturnValue
from markupsafe import Markup

from pigbridge.diagnostics import format_batch_question
from pigbridge.errors import FieldError, InputError, PigbridgeError
from pigbridge.measure.day_metrics import TimedPosition, UncertainAssociation
from pigbridge.measure.scale_matching import MAX_MATCH_DAYS
from pigbridge.pen.config_editor import KeyChange
from pigbridge.pen.edit_log import Edit, load_edits
from pigbridge.reports import annotators
from pigbridge.reports.entry_export import encode_entries_csv
from pigbridge.reports.farm_summary import sort_by_urgency
from pigbridge.reports.pen_summary import format_care_event
from pigbridge.reports.report_charts import build_pig_charts
from pigbridge.web import calibration
from pigbridge.web.calibration_draft import CalibrationDraft
from pigbridge.web.form_handlers import FORM_HANDLERS
from pigbridge.web.form_submission import SubmittedForm
from pigbridge.web.pen_registry import PenView

barn_blueprint = Blueprint("barn", __name__)
pen_blueprint = Blueprint("pen", __name__, url_prefix="/pens/<key>")

_FORM_METHODS = ("GET", "POST")
_NEXT_ENDPOINTS = {"name": "pen.show_pen", "correct": "pen.show_pen", "entry": "pen.show_entries"}
"""The page that follows a form action, if it is not the form's own. It is where the user selects the next item."""
_REPORT_TIMEOUT_S = 1.5
"""How long a form submission waits for the reports, so that the effects of a quick change appear without a reload."""
_CSV_FILES = ("pigs.csv", "pen.csv", "hourly.csv", "alerts.csv", "forecast.csv")
_REPORT_FILE_PATTERN = re.compile(
    rf"{'|'.join(map(re.escape, _CSV_FILES))}|report\.html|daily/\d{{4}}-\d\d-\d\d\.(csv|html)"
)
_CHART_DAYS = 200


@barn_blueprint.get("/")
def show_barn() -> str:
    """Render the list of pens, the most urgent first."""
    pens = {pen.key: pen for pen in g.registry.iter_pens()}
    sorted_keys = sort_by_urgency({key: pen.summary for key, pen in pens.items()})
    return render_template("barn.html", pens=[pens[key] for key in sorted_keys])


@pen_blueprint.url_value_preprocessor
def _pop_pen_key(_: str | None, values: dict[str, Any] | None) -> None:
    g.pen_key = (values or {}).pop("key")


@pen_blueprint.url_defaults
def _add_default_pen_key(_: str, values: dict[str, Any]) -> None:
    values.setdefault("key", g.get("pen_key"))


@pen_blueprint.before_request
def _load_pen_and_handle_form() -> ResponseReturnValue | None:
    """Set `g.pen`, and save a posted form and redirect. After an error, set `g.error` and let the view run."""
    if g.pen_key not in g.registry.editors:
        abort(404, "There is no such pen.")
    g.pen, action = g.registry.get_pen(g.pen_key), request.form.get("action")
    if not (action and request.method == "POST"):
        return None
    form = SubmittedForm(g.pen, request.form)
    try:
        edit_id = form.undo() if action == "undo" else form.save(FORM_HANDLERS.get(action) or abort(400))
    except PigbridgeError as error:
        g.error = error if isinstance(error, FieldError) else FieldError("", str(error))
        return None
    form.pen.editor.wait_for_reports(_REPORT_TIMEOUT_S, include_files=False)
    endpoint = _NEXT_ENDPOINTS.get(action, request.endpoint or "")
    view_args = {} if action in _NEXT_ENDPOINTS else request.view_args or {}
    return redirect(url_for(endpoint, **view_args, scene=request.args.get("scene"), change=edit_id or 0), 303)


@pen_blueprint.route("/", methods=_FORM_METHODS)
def show_pen() -> ResponseReturnValue:
    """Render the pen's alerts, its labelled snapshot and its pigs."""
    pen = _get_current_pen()
    overview, snapshot_name = pen.overview, _get_snapshot_name()
    snapshot = overview.snapshots.get(snapshot_name) if overview else None
    labels = annotators.layout_labels(snapshot.layout.contours, overview.size) if overview and snapshot else {}
    rows_by_pig_id = (
        overview.daily[overview.daily["date"] == pen.summary.date].set_index("pig_id").to_dict("index")
        if overview
        else {}
    )
    return _render_pen_page(
        "pen.html",
        snapshot=snapshot,
        snapshot_name=snapshot_name,
        labels=labels,
        rows_by_pig_id=rows_by_pig_id,
        question_count=len(_list_open_questions()),
    )


@pen_blueprint.route("/pigs/<int:pig_id>", methods=_FORM_METHODS)
def show_pig(pig_id: int) -> ResponseReturnValue:
    """Render one pig's history, and the forms for its ear tag, identity and care."""
    overview = _get_current_pen().required_overview
    rows = overview.daily[overview.daily["pig_id"] == pig_id]
    if rows.empty and pig_id not in overview.batch_ids:
        abort(404, "There is no such pig.")
    candidates = (
        overview.snapshots[name] for name in (_get_snapshot_name(), *overview.snapshots) if name in overview.snapshots
    )
    snapshot = next((candidate for candidate in candidates if pig_id in candidate.layout.positions_px), None)
    position = (
        TimedPosition(time_s=snapshot.layout.time_s, position_px=snapshot.layout.positions_px[pig_id])
        if snapshot and snapshot.is_dated
        else None
    )
    last_date = rows["date"].max() if len(rows) else None
    charts = build_pig_charts(overview.daily, overview.pen, last_date, [pig_id], _CHART_DAYS)
    return _render_pen_page(
        "pig.html",
        pig_id=pig_id,
        snapshot=snapshot,
        position_json=position.model_dump_json() if position else "",
        care_texts=list(map(format_care_event, overview.care_events.get(pig_id, []))),
        charts=charts.get(pig_id, {}),
        rows=rows.to_dict("records")[::-1],
        default_date=_get_default_date(),
    )


@pen_blueprint.route("/questions", methods=_FORM_METHODS)
def show_questions() -> ResponseReturnValue:
    """Render the uncertain tracklet associations for the user to confirm or correct."""
    return _render_pen_page("questions.html", associations=_list_open_questions())


@pen_blueprint.route("/weighing", methods=_FORM_METHODS)
def show_weighing_form() -> ResponseReturnValue:
    """Render the form for scale weights."""
    return _render_pen_page("weighing.html", default_date=_get_default_date())


@pen_blueprint.route("/batch", methods=_FORM_METHODS)
def show_batch_form() -> ResponseReturnValue:
    """Render the form that starts a batch, with the open questions on whether one has begun."""
    questions = list(map(format_batch_question, _get_current_pen().batch_questions))
    return _render_pen_page("batch.html", batch_questions=questions, default_date=_get_default_date())


@pen_blueprint.route("/changes", methods=_FORM_METHODS)
def show_changes() -> ResponseReturnValue:
    """Render the edit log, newest first."""
    return _render_pen_page("changes.html", edits=load_edits(_get_current_pen().store, "state != 'failed'")[::-1])


@pen_blueprint.route("/entries", methods=_FORM_METHODS)
@pen_blueprint.route("/entries/<int:entry_id>", methods=_FORM_METHODS)
def show_entries(entry_id: int | None = None) -> ResponseReturnValue:
    """Render the form that edits or deletes one entry or, if there is no such entry, all entries, newest first."""
    entry = next((entry for entry in _get_current_pen().entries if entry.id == entry_id), None)
    return _render_pen_page("entry.html" if entry else "entries.html", entry=entry)


@pen_blueprint.get("/entries.csv")
def get_entries_csv() -> ResponseReturnValue:
    """Return the entries as a download."""
    headers = {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": "attachment; filename=entries.csv"}
    return encode_entries_csv(_get_current_pen().store), headers


@pen_blueprint.get("/busy")
def get_busy_status() -> ResponseReturnValue:
    """Return as JSON whether the reports are being written. `busy.js` polls this."""
    return {"busy": _get_current_pen().editor.is_busy}


@pen_blueprint.get("/days")
def show_days() -> ResponseReturnValue:
    """Render the pen's days, newest first, with links to the report files."""
    rows = _get_current_pen().required_overview.pen.to_dict("records")[::-1]
    return _render_pen_page("days.html", rows=rows, csv_files=_CSV_FILES)


@pen_blueprint.get("/<any(clearest, latest):name>.jpg")
def get_snapshot(name: str) -> ResponseReturnValue:
    """Return the pen's clearest or latest snapshot as a JPEG."""
    snapshot = _get_current_pen().required_overview.snapshots.get(name) or abort(404)
    return snapshot.jpeg, {"Content-Type": "image/jpeg"}


@pen_blueprint.get("/<path:name>")
def get_report_file(name: str) -> ResponseReturnValue:
    """Return a CSV report as a download, or an HTML report inside the application's layout."""
    editor = _get_current_pen().editor
    editor.wait_for_reports(_REPORT_TIMEOUT_S)  # The files are written just after the pages show a change.
    output_directory = editor.output_directory.resolve()
    path = output_directory / name
    if not (
        _REPORT_FILE_PATTERN.fullmatch(name) and path.is_file() and path.resolve().is_relative_to(output_directory)
    ):
        abort(404, "There is no such page.")
    if path.suffix == ".csv":
        return send_from_directory(output_directory, name, as_attachment=True)
    body = path.read_text("utf-8", "replace").partition("<main>")[2].rpartition("</main>")[0]
    return _render_pen_page("embedded_report.html", body=Markup(body))


def _get_current_pen() -> PenView:
    return g.pen


def _render_pen_page(template: str, **context: Any) -> ResponseReturnValue:
    """Render a template with the pen, its overview, a key for its forms, and the edit that the query string names."""
    pen, overview = _get_current_pen(), _get_current_pen().overview
    change = (
        next(iter(load_edits(pen.store, "id = ?", request.args["change"])), None) if "change" in request.args else None
    )
    page = render_template(template, pen=pen, overview=overview, change=change, page_key=secrets.token_hex(), **context)
    return page, 400 if "error" in g else 200


def _get_snapshot_name() -> str:
    return "latest" if request.args.get("scene") == "latest" else "clearest"


def _list_open_questions() -> list[UncertainAssociation]:
    """Return the uncertain associations that no entry has answered."""
    pen = _get_current_pen()
    return [
        association
        for association in (pen.overview.uncertain_associations if pen.overview else [])
        if not all(
            pen.find_entry(pen.build_correction(position).subject)
            for position in (association.earlier_position, association.later_position)
            if position
        )
    ]


def _get_default_date() -> dt.date:
    """Return today, or the last day with video if that is more than `MAX_MATCH_DAYS` from today."""
    pen = _get_current_pen()
    last_day, today = pen.required_overview.last_day, pen.today
    return last_day if last_day and abs((today - last_day).days) > MAX_MATCH_DAYS else today


def _create_calibration_draft() -> CalibrationDraft:
    pen = _get_current_pen()
    if not pen.required_overview.snapshots:
        raise InputError("There is no picture of this pen yet.")
    return CalibrationDraft.from_overview(pen.editor.get_editable_pen_file(), pen.required_overview, pen.settings)


def _save_calibration(key_changes: list[KeyChange]) -> None:
    edit = Edit(title="A change of the calibration", state="saving", key_changes=key_changes)
    _get_current_pen().editor.edit_pen_file(edit)


pen_blueprint.register_blueprint(
    calibration.create_blueprint(_create_calibration_draft, _save_calibration), url_prefix="/calibrate"
)
