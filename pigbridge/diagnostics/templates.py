"""The severity and text of every diagnostic code.

The arguments of a template are the code's parameters, and their names are as stable as the code. A `location` is a
file and row, such as "weights.csv, row 7". A `local_time` is "YYYY-MM-DD HH:MM:SS" in the pen's time zone. Pages show
text between backticks as code.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pigbridge.diagnostics import messages
from pigbridge.diagnostics.codes import DiagnosticCode as Code
from pigbridge.diagnostics.codes import Severity
from pigbridge.diagnostics.messages import (
    format_camera_move,
    format_clock_offset,
    format_count,
    format_duration,
    format_excluded_video,
    format_other_cases,
    format_repaint_advice,
    format_with_others,
)

_OBLIQUE_CAUSE = "the camera is too oblique, or the pigs were never seen upright from above"


class MessageTemplate(NamedTuple):
    """The severity of a code, and the function that renders its parameters as text."""

    severity: Severity
    render: Callable[..., str]


_define_info = partial(MessageTemplate, Severity.INFO)
_define_warning = partial(MessageTemplate, Severity.WARNING)
_define_error = partial(MessageTemplate, Severity.ERROR)

MESSAGE_TEMPLATES: dict[Code, MessageTemplate] = {
    # Input video
    Code.EARLIER_VIDEOS_INCLUDED: _define_info(
        lambda video_count, output_directory: (
            f"The results include {format_count(video_count, 'earlier recording')} stored in {output_directory}."
        )
    ),
    Code.VIDEO_BEING_WRITTEN: _define_info(
        lambda file_name: f"{file_name} is still being written, so it is skipped until the next run."
    ),
    Code.VIDEO_DATE_IMPLAUSIBLE: _define_warning(
        lambda duration_s, name, other_count: (
            f"{format_excluded_video(duration_s, name, other_count)}: excluded, because the date is implausible. "
            "Rename the file, or run it alone with --start."
        )
    ),
    Code.LIVE_CLOCK_IMPLAUSIBLE: _define_warning(
        lambda duration_s, local_time: (
            f"{format_duration(max(duration_s, 1))} of live video: excluded, because its time, {local_time}, is "
            "implausible. Check the clock that dates the frames."
        )
    ),
    Code.VIDEO_IN_ARCHIVED_DAY: _define_warning(
        lambda duration_s, name, other_count: (
            f"{format_excluded_video(duration_s, name, other_count)}: excluded, because the other observations of "
            "that day have been deleted."
        )
    ),
    Code.VIDEO_DUPLICATED: _define_info(
        lambda duration_s, name, other_count: (
            f"{format_excluded_video(duration_s, name, other_count)}: counted once, because it duplicates other video."
        )
    ),
    Code.VIDEO_UNDATED: _define_warning(
        lambda file_name: (
            f"{file_name} has no start time, so it is in pigs.csv but in no daily file. Run it with --start to date it."
        )
    ),
    Code.VIDEO_DATE_AMBIGUOUS: _define_warning(messages.render_ambiguous_date),
    Code.VIDEO_CORRUPT: _define_warning(
        lambda file_name, other_count: (
            f"{format_with_others(file_name, other_count, 'file')} {'are' if other_count else 'is'} corrupt or "
            "truncated. The unreadable part counts as missing video."
        )
    ),
    Code.VIDEO_VIEW_CHANGED: _define_warning(
        lambda file_name: (
            f"The aspect ratio of {file_name} changes, and it then shows a different view. That part counts as missing "
            "video. To measure it, cut it out and run it with another output directory."
        )
    ),
    Code.VIDEO_TIMES_OVERLAP: _define_info(
        lambda file_name: (
            f"The timestamps of {file_name} overlap those of other video, as when a clock is set back. All of it is "
            "counted."
        )
    ),
    Code.VIDEO_BLANK: _define_warning(
        lambda: "Every frame is black or frozen, which counts as missing video. Check the camera and the lighting."
    ),
    # Store
    Code.OBSERVATIONS_LOST: _define_error(
        lambda duration_s, name, other_count: (
            f"{format_excluded_video(duration_s, name, other_count)}: lost, because a store file is corrupt or "
            "missing. Run the video again, or restore a backup."
        )
    ),
    Code.DATABASE_RESTORED: _define_error(
        lambda path: f"{path} was corrupt or missing, so its snapshot is used. Check the latest entries and settings."
    ),
    Code.STORED_NOTE: _define_warning(lambda text: text),
    # Camera and model
    Code.CAMERA_MOVED: _define_info(format_camera_move),
    Code.CAMERA_MOVED_UNMEASURED: _define_warning(
        lambda local_time, is_return: (
            f"{format_camera_move(local_time, is_return)} Metres and kilograms were not measured in that position."
        )
    ),
    Code.CAMERA_MOVED_NEEDS_CALIBRATION: _define_warning(
        lambda local_time, is_return: (
            f"{format_camera_move(local_time, is_return)} For metres and kilograms from then on, run "
            "`pigbridge calibrate` on a later video."
        )
    ),
    Code.CAMERA_MOVED_NEEDS_WEIGHING: _define_warning(
        lambda local_time, is_return: (
            f"{format_camera_move(local_time, is_return)} Kilograms from then on need a new scale weight."
        )
    ),
    Code.OPTION_OVERRIDDEN: _define_warning(
        lambda option, value: f"{option} {value:g} is ignored, because the pen file's calibration takes precedence."
    ),
    Code.MODEL_CHANGED: _define_info(
        lambda day: f"The model changed on {day}. The resulting step in measured size is not counted as growth."
    ),
    Code.VIDEO_NOT_REPROCESSED: _define_info(
        lambda file_name, other_count, options: (
            f"{file_name} keeps its observations from before {' and '.join(options)} changed."
            f"{format_other_cases(other_count, 'file')} Add --reprocess to analyse earlier video again."
        )
    ),
    Code.SAVED_FPS_APPLIED: _define_info(
        lambda file_name, other_count, fps: (
            f"The saved --fps {fps:g} was applied to {format_with_others(file_name, other_count, 'file')}. If that is "
            "wrong, remove it with `pigbridge forget --option fps`, and run again with --reprocess."
        )
    ),
    Code.SAVED_TRACKS_NOT_APPLIED: _define_warning(
        lambda file_name, other_count, path: (
            f"The saved --tracks {path} belongs to another video, so {file_name} was analysed without it."
            f"{format_other_cases(other_count, 'file')} To use your own tracks, run again with --tracks."
        )
    ),
    # Sheets and station logs
    Code.PEN_FILE_MISSING: _define_error(
        lambda path: (
            f"The pen file {path} is missing or unreadable, so its last settings are used and its notifications have "
            "stopped. Restore it, or give its new path with --pen."
        )
    ),
    Code.INPUT_FILE_UNREADABLE: _define_error(
        lambda error: f"{error} Until that is fixed, the last readable contents are used."
    ),
    Code.WORKSHEET_SKIPPED: _define_warning(lambda error: f"{error} That worksheet was skipped."),
    Code.SHEET_ROW_SKIPPED: _define_warning(lambda location, reason: f"{location} was skipped: {reason}"),
    Code.MORE_SHEET_ROWS_SKIPPED: _define_warning(
        lambda file_name, row_count: f"{file_name}: skipped {format_count(row_count, 'more row')}."
    ),
    Code.EVENT_PIG_ABSENT: _define_warning(
        lambda location, pig, day: f'{location} was not used: there was no pig "{pig}" in the pen on {day}.'
    ),
    Code.STATION_ZONE_UNKNOWN: _define_error(
        lambda file_name, zone, known_zones: (
            f'{file_name} was not used: the pen file has no zone "{zone}". Its zones are: '
            f"{', '.join(known_zones) or 'none'}."
        )
    ),
    Code.STATION_CLOCK_ESTIMATED: _define_info(
        lambda zone, offset_s, day, visit_count: (
            f'The clock of the station at "{zone}" was about {format_clock_offset(offset_s)} the camera\'s on {day}, '
            f"estimated from {visit_count} visits. Its times are corrected for each day's offset."
        )
    ),
    Code.STATION_CLOCK_ASSUMED: _define_warning(
        lambda zone, offset_s: (
            f'The clock offset of the station at "{zone}" could not be estimated from the video. Its clock was assumed '
            f"to be {format_clock_offset(offset_s)} the camera's."
        )
    ),
    Code.STATION_CLOCK_INCONSISTENT: _define_warning(
        lambda zone, day, other_count, max_offset_s: (
            f'The visits to "{zone}" on {format_with_others(day, other_count, "day")} were not used: no single clock '
            f"offset of up to {max_offset_s / 3600:g} hours aligns them with the video. Check where the zone is drawn, "
            "or set the station's clock_ahead_s."
        )
    ),
    Code.STATION_VISITS_OUTSIDE_VIDEO: _define_warning(
        lambda zone: f'No visit to "{zone}" could be matched to the video. Check the station\'s dates and clock.'
    ),
    # Scale weights
    Code.SCALE_WEIGHT_CONFLICT: _define_warning(messages.render_weight_conflict),
    Code.SCALE_WEIGHT_IMPLAUSIBLE: _define_warning(
        lambda location, weight_kg, expected_kg: (
            f"{location} was not used: it gives {weight_kg:.4g} kg, but the calibrated video indicates about "
            f"{expected_kg:.0f} kg. Check the weight and the calibration."
        )
    ),
    Code.SCALE_WEIGHT_OUTLIER: _define_warning(
        lambda location, weight_kg, expected_kg: (
            f"{location} was not used: it gives {weight_kg:.4g} kg, but the video and the other weights indicate about "
            f"{expected_kg:.0f} kg. Check the weight and its unit."
        )
    ),
    Code.SCALE_WEIGHTS_INCONSISTENT: _define_warning(
        lambda location, weight_kg, other_location: (
            f"{location} was not used: given the video, its {weight_kg:.4g} kg is inconsistent with {other_location}, "
            "and either could be wrong. Correct or delete the wrong one."
        )
    ),
    Code.MORE_SCALE_WEIGHTS_REJECTED: _define_warning(
        lambda weight_count: f"Rejected {format_count(weight_count, 'more scale weight')} for similar reasons."
    ),
    Code.SCALE_WEIGHT_PIG_UNKNOWN: _define_warning(
        lambda location, pig, other_count: (
            f'{location} was not used: there is no pig "{pig}". Use a pig_id from the report, a name from the pen file '
            f"or an RFID tag.{format_other_cases(other_count, 'weight')}"
        )
    ),
    Code.SCALE_WEIGHT_WITHOUT_VIEW: _define_warning(
        lambda location, pig, max_days_apart, other_count: (
            f"{location} was not used: there is no usable view of "
            f"{'that pig, reliably identified,' if pig else 'the pigs'} within {max_days_apart} days of the weighing."
            f"{format_other_cases(other_count, 'weight')}"
        )
    ),
    Code.WEIGHT_CURVE_UNIT_MISMATCH: _define_warning(
        lambda curve_unit: (
            "The saved weight curve was not used: it was fitted with a measured floor. Run `pigbridge calibrate` for "
            "this pen first."
            if curve_unit == "m"
            else "The saved weight curve was not used: it was fitted without a measured floor, so it is valid only for "
            "the camera set-up that it came from."
        )
    ),
    Code.BATCH_NOT_WEIGHED: _define_warning(
        lambda mean_weight_kg, weight_day, batch_start_day: (
            f"--mean-weight {mean_weight_kg:g} applies to {weight_day}, and the batch that began on {batch_start_day} "
            "has not been weighed. Give its mean weight, with --weighed-on if the value is the same."
        )
    ),
    Code.MEAN_WEIGHT_PENDING: _define_info(
        lambda mean_weight_kg: (
            f"--mean-weight {mean_weight_kg:g} will apply to the next batch. For another day, add --weighed-on."
        )
    ),
    # Batches and identity corrections
    Code.NEW_BATCH_DETECTED: _define_info(
        lambda day: (
            f"A new batch began on {day}: the pen was empty for hours, and then held pigs of a different size. If they "
            f'are the same pigs, add "{day},same batch" to the events file.'
        )
    ),
    Code.POSSIBLE_NEW_BATCH: _define_warning(messages.render_possible_new_batch),
    Code.STORED_BATCH_QUESTION: _define_warning(lambda text: text),
    Code.CORRECTION_APPLIED: _define_info(
        lambda location, pig_id, new_name: (
            f"{location} was applied: that is pig {pig_id}" + (f', now named "{new_name}".' if new_name else ".")
        )
    ),
    Code.CORRECTION_WITHOUT_DETECTION: _define_warning(
        lambda location: f"{location} was not used: no pig was detected at that time and position."
    ),
    Code.CORRECTION_PIG_UNAVAILABLE: _define_warning(
        lambda location, pig: f'{location} was not used: "{pig}" is not in the pen, or is elsewhere at that time.'
    ),
    Code.IDENTITIES_REASSIGNED: _define_info(messages.render_reassignments),
    # Detection and identity
    Code.NO_PIGS_DETECTED: _define_warning(
        lambda: "No pigs were detected in the video, so the CSV files contain only their headers."
    ),
    Code.LOW_DETECTION_CONFIDENCE: _define_warning(
        lambda confidence, min_confidence: (
            f"Many pigs are probably missed: the typical detection confidence is {confidence:.2f}, below "
            f"{min_confidence:.2f}. Mount the camera to look straight down, or label some pigs with boxes and use "
            "`pigbridge train`."
        )
    ),
    Code.HEAD_COUNT_EXCEEDED: _define_warning(
        lambda visible_count, expected_count, pig_count: (
            f"{visible_count} pigs were in view at once, but the pen's head count is {expected_count}"
            f"{', so some have no row' if visible_count > pig_count else ''}. Unless some have left since, correct "
            "--pigs, or draw the pen's outline with `pigbridge calibrate`."
        )
    ),
    Code.TRACKS_UNASSIGNED: _define_warning(
        lambda duration_s, pig_count: (
            f"{duration_s:.0f} s of tracks could not be assigned to any pig. If the pen holds more than {pig_count}, "
            "give --pigs."
        )
    ),
    Code.PIGS_MISSING: _define_warning(
        lambda pig_count, expected_count: f"Only {pig_count} of {expected_count} pigs were found."
    ),
    Code.IDENTITIES_FRAGMENTED: _define_warning(
        lambda max_visible_count, pig_count: (
            f"At most {max_visible_count} pigs were in view at once, so one pig may be split over several of the "
            f"{pig_count} rows."
        )
    ),
    Code.LOW_IDENTITY_CONFIDENCE: _define_warning(messages.render_low_identity_confidence),
    Code.PAINTED_NUMBERS_NOT_PROCESSED: _define_warning(
        lambda: "The video was processed without --painted-numbers. To read the numbers, add --reprocess."
    ),
    Code.PAINTED_NUMBERS_ALL_UNREAD: _define_warning(
        lambda: "No painted number could be read, so no pig is named by one."
    ),
    Code.PAINTED_NUMBERS_PARTLY_UNREAD: _define_warning(
        lambda unread_count, pig_count: f"No painted number has been read on {unread_count} of {pig_count} pigs."
    ),
    Code.PAINTED_NUMBER_ILLEGIBLE: _define_warning(lambda numbers: format_repaint_advice(numbers, "barely legible")),
    Code.PAINTED_NUMBER_MIRRORED: _define_warning(lambda numbers: format_repaint_advice(numbers, "painted mirrored")),
    Code.PAINTED_NUMBER_DUPLICATED: _define_warning(lambda numbers: format_repaint_advice(numbers, "read on two pigs")),
    # Empty columns
    Code.DISTANCE_FRAME_RATE_TOO_LOW: _define_warning(
        lambda: (
            "Some distances are empty: the pigs walked too far between analysed frames. Both the video and --rate need "
            "at least 3 frames per second."
        )
    ),
    Code.POSTURE_UNAVAILABLE: _define_warning(
        lambda: "Postures are empty: they need at least one frame every 6 seconds, and pigs that stay in view."
    ),
    Code.METRES_NOT_CALIBRATED: _define_info(
        lambda: "Metres are empty: give --px-per-m, or run `pigbridge calibrate`."
    ),
    Code.METRES_INCOMPLETE: _define_warning(
        lambda is_oblique: (
            "Some metres are empty: "
            f"{_OBLIQUE_CAUSE if is_oblique else 'the views of the pigs are too few to estimate the perspective'}. "
            "Run `pigbridge calibrate` to fill them."
        )
    ),
    Code.WEIGHT_CAMERA_OBLIQUE: _define_warning(
        lambda: f"Weights are empty: {_OBLIQUE_CAUSE}. To weigh pigs, the camera must look nearly straight down."
    ),
    Code.WEIGHT_PIXELS_NOT_SQUARE: _define_warning(
        lambda: (
            "Weights are empty: video of this frame size has non-square pixels. Give --pixel-aspect, or run "
            "`pigbridge calibrate`. If the camera is also oblique, weights will stay empty."
        )
    ),
    Code.WEIGHT_SAMPLES_MISSING: _define_warning(
        lambda missing_count, pig_count, has_kilograms: (
            f"{missing_count} of {pig_count} pigs have no {'weight' if has_kilograms else 'size relative to the pen'}: "
            "they were not seen walking straight and fully in view."
        )
    ),
    Code.SCALE_WEIGHT_MISSING: _define_info(
        lambda: "Kilograms are empty: give --mean-weight, or name a weigh sheet in the pen file."
    ),
    Code.FORECAST_UNAVAILABLE: _define_info(
        lambda min_day_count: (
            f"There is no forecast yet: it needs weights over {min_day_count} days, during which the pen clearly grew."
        )
    ),
    # Outputs and notifications
    Code.OUTPUT_FILE_LOCKED: _define_error(
        lambda file_name: (
            f"{file_name} is open in another program, so it was not updated. Close it and run `pigbridge report`."
        )
    ),
    Code.EXPORT_IMAGES_MISSING: _define_warning(
        lambda file_name, other_count: (
            f"The images of {format_with_others(file_name, other_count, 'video')} were not written: the video is not "
            "at the path from which it was run, or that path is not UTF-8."
        )
    ),
    Code.EXPORT_OMITS_ARCHIVED_DAYS: _define_info(
        lambda last_day: f"The export omits the days up to {last_day}, because their observations have been deleted."
    ),
    Code.HEARTBEAT_FAILED: _define_error(lambda: "The heartbeat URL did not respond. Check notify.heartbeat."),
    Code.NOTIFICATION_DEFERRED: _define_info(
        lambda: "Some notifications are deferred until the first run or report after the quiet hours."
    ),
    Code.NOTIFICATION_FAILED: _define_error(
        lambda url_number: f"A notification to address {url_number} of notify could not be sent. It will be retried."
    ),
}
