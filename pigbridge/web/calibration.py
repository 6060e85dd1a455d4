"""Routes of the calibration page. The browser collects points and lengths, and the server computes the geometry."""

import threading
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from flask import Blueprint, abort, g, render_template, request
from flask.typing import ResponseReturnValue
from pydantic import Field, ValidationError

from pigbridge.calibration.fit import Survey, compute_grid_lines, compute_hidden_corner, fit_lens
from pigbridge.calibration.lens import NON_SQUARE_SIZES
from pigbridge.derive.cache_keys import compute_digest
from pigbridge.errors import FieldError, PigbridgeError
from pigbridge.pen.config import StrictModel
from pigbridge.pen.config_editor import KeyChange, load_unresolved_pen
from pigbridge.web.calibration_draft import CalibrationDraft, CalibrationProposal
from pigbridge.web.calibration_input import CalibrationInput, PointList

_VERSION_CONFLICT_MESSAGE = (
    "The marks in the pen file have been changed since you began. Save again to replace them with yours, or discard "
    "your changes to see them."
)


class _CalibrationRequest(StrictModel):
    """The JSON body of every POST request from `calibrate.js`."""

    marks: CalibrationInput
    version: str
    """The `CalibrationDraft.version` on which the marks are based."""
    confirmed: bool = False
    """Whether to save in spite of plausibility warnings."""
    side_points: Annotated[PointList, Field(min_length=4, max_length=4)] | None = None
    """Two points on each of the two sides that meet at a hidden corner."""


def create_blueprint(
    get_draft: Callable[[], CalibrationDraft],
    write_changes: Callable[[list[KeyChange]], None],
    on_saved: Callable[[], None] | None = None,
) -> Blueprint:
    """Create the routes of the calibration page. If `on_saved` is given, the page accepts no edits after saving."""
    blueprint, save_lock = Blueprint("calibration", __name__), threading.Lock()

    @blueprint.get("/")
    def show_page() -> str:
        draft = get_draft()
        survey, saved_pen = draft.build_survey(), load_unresolved_pen(draft.path)
        initial_state = {
            "id": compute_digest(str(draft.path.absolute()), survey.size_px, draft.survey_overrides),
            "size": survey.size_px,
            "version": draft.version,
            "marks": CalibrationInput.from_survey(survey).model_dump(),
        }
        return render_template(
            "calibrate.html",
            pen=g.get("pen"),
            initial_state=initial_state,
            file_name=draft.path.name,
            camera_moved=draft.camera_moved and saved_pen.has_marks,
            show_pixel_aspect=survey.size_px in NON_SQUARE_SIZES or survey.pixel_aspect,
        )

    @blueprint.get("/picture.jpg")
    def get_image() -> ResponseReturnValue:
        return get_draft().jpeg, {"Content-Type": "image/jpeg"}

    @blueprint.post("/check")
    def check_marks() -> ResponseReturnValue:
        return _evaluate_marks(get_draft(), _parse_request())[1]

    @blueprint.post("/save")
    def save_marks() -> ResponseReturnValue:
        with save_lock:
            draft, body = get_draft(), _parse_request()
            proposal, response = _evaluate_marks(draft, body)
            is_stale = body.version != draft.version
            if proposal is None or not (proposal.changes or is_stale) or (proposal.warnings and not body.confirmed):
                return response
            if proposal.changes and is_stale:
                return response | {"errors": {"": _VERSION_CONFLICT_MESSAGE}, "version": draft.version}
            if proposal.changes:  # Otherwise a duplicate of this request has saved the same marks.
                write_changes(proposal.changes)
        if on_saved:
            on_saved()
        return response | {"saved": True, "done": bool(on_saved), "changed": False, "version": draft.version}

    @blueprint.post("/corner")
    def locate_hidden_corner() -> ResponseReturnValue:
        draft, body = get_draft(), _parse_request()
        wall_survey = Survey(size_px=draft.size, walls_px=[wall for wall in body.marks.walls if len(wall) >= 3])
        side_points_px = np.array(body.side_points or abort(400))
        return {"corner": compute_hidden_corner(side_points_px, fit_lens(wall_survey, load_unresolved_pen(draft.path)))}

    @blueprint.errorhandler(PigbridgeError)
    def handle_pigbridge_error(error: PigbridgeError) -> ResponseReturnValue:
        if request.method == "GET":
            return render_template("error.html", message=str(error)), 409
        return {"errors": _map_messages_by_field([error]), "changed": True}

    return blueprint


def _parse_request() -> _CalibrationRequest:
    try:
        return _CalibrationRequest.model_validate_json(request.get_data())
    except ValidationError:
        abort(400, "The request body is not a valid set of calibration marks, or it has too many points.")


def _evaluate_marks(
    draft: CalibrationDraft, body: _CalibrationRequest
) -> tuple[CalibrationProposal | None, dict[str, Any]]:
    """Fit a calibration to the marks. Return the proposal (None if the input is invalid) and the JSON response."""
    survey, errors = body.marks.to_survey(draft.size)
    if survey is None:
        return None, {"errors": _map_messages_by_field(list(errors)), "changed": True}
    proposal = draft.build_proposal(survey)
    scale, camera = np.divide(survey.size_px, proposal.pen.camera.size_px or survey.size_px), proposal.pen.camera
    summary_lines = proposal.plausibility.summary_lines if proposal.plausibility else []
    if camera.distortion:
        summary_lines.append(
            f"The lens distortion is {camera.distortion:.2f}, as {'fitted' if camera.walls_px else 'on file'}."
        )
    return proposal, {
        "errors": {},
        "warnings": _map_messages_by_field(list(proposal.warnings)),
        "grid": [(line * scale).round(1).tolist() for line in compute_grid_lines(proposal.pen)],
        "summary_lines": summary_lines,
        "changed": bool(proposal.changes),
    }


def _map_messages_by_field(errors: list[PigbridgeError]) -> dict[str, str]:
    """Return the first message for each field. An error that belongs to no field has the key ""."""
    pairs = [
        (error.field, error.message) if isinstance(error, FieldError) else ("", str(error))
        for error in reversed(errors)
    ]
    return {field: message[0].upper() + message[1:] if field else message for field, message in pairs}
