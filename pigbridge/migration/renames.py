"""The names of store format 2 that format 3 has changed, as `old:new` pairs, and the functions that apply them."""

import functools
import json
from typing import Any, TypeVar, get_args, get_origin

import pyarrow as pa
from pydantic import BaseModel

M = TypeVar("M", bound=BaseModel)

_FIELDS_BY_CLASS = {
    "_PoseReference": "first:first_jpeg first_s:first_time_s latest:latest_jpeg surely_moved:is_confirmed_move",
    "CameraPoses": "last:last_pose_index examined_until:last_processed_chunks changes:pose_changes",
    "LengthPerspective": """measured_floor:is_floor_calibrated information:information_matrix
        evidence:information_vector""",
    "SystemAlert": "since_s:opened_at_s video_until_s:video_end_s",
    "SystemAlerts": "open:open_alerts",
    "Batch": "at_s:start_s heads:head_count told:is_declared noticed_on:detected_on",
    "ClockOffset": "ahead_s:offset_s how:status visits:visit_count",
    "PaintedNumber": "fault:defect",
    "GalleryEntry": """key:tracklet_id certainty:confidence seen_at_s:last_seen_s lean:xy_correlation code:embedding
        samples:embedding_sample_count size:relative_log_volume size_samples:volume_sample_count
        looks:embedding_model_id painted:painted_number""",
    "Occupancy": "in_view:visible_count occupied_at_s:last_occupied_s empty_s:empty_interval_s",
    "Gallery": """batch:batch_id away:inactive_pigs gone:departed_ids pigs_leave:is_partial_view
        seconds_by_count:count_histogram_s until_s:end_s""",
    "CommittedDay": """basis:input_hash footage:video_hash evidence:evidence_hash digest:assignment_hash
        count:head_count spaces:id_namespaces opened_with:previous_tracklet_ids opening:initial_entries roster:gallery
        batch_of:batch_id_by_pig given_names:assigned_names read_labels:visit_labels visit_keys:visit_hashes
        clocks:clock_offsets fed_s:station_feeding_s confirmed:confirmed_correction_hashes
        may_be_others:is_batch_uncertain""",
    "IdentityMetadata": "next_id:next_pig_id next_batch:next_batch_id withdrawn:withdrawn_days",
    "TimedPosition": "place_px:position_px",
    "AnomalyInterval": """seconds:duration_s share:activity_ratio over:is_resolved at:position
        earlier_ids:previous_pig_ids""",
    "StationaryRegion": "until_s:last_seen_s seconds:duration_s since_s:unseen_s",
    "BodySize": "terms:regression_terms error:standard_error views:view_count",
    "SizeSpread": "evidence:effective_sample_size",
    "PigDayMetrics": "habits:behaviour pictured:snapshot_position",
    "UncertainAssociation": "at_stake_s:expected_error_s before:earlier_position at:later_position",
    "SnapshotOverlay": "places:positions_px outlines:contours",
    "Runt": "at:position",
    "DayEndState": "stillness:stationary_periods spots:stationary_regions up_s:active_period_starts_s",
    "DayMetrics": """length_s:duration_s first_footage:first_video_offset most_in_view:max_visible_count
        too_oblique:is_too_oblique too_few_frames:is_frame_rate_too_low stands:pose_intervals position:pose_index
        method:model_label slope:prior_slope joins:uncertain_associations heat:heatmap still:preview_jpeg
        clearest:preview_overlay latest:latest_overlay end:end_state stills:snapshots spells:anomaly_intervals
        watched:evaluated_rules ends_after_s:video_end_offset_s batch:batch_number expected_pigs:expected_head_count
        count_change:head_count_change present:present_pigs pigs_leave:is_partial_view may_be_others:is_batch_uncertain
        fed_s:station_feeding_s""",
    "SizePerspective": "measured_floor:is_floor_calibrated products:cross_product_bytes sharpening:refinement_offset",
    "DeliveredAlert": "opened:opened_on since_s:opened_at_s over:is_resolved body:position",
    "_SheetContents": "anchors:corrections",
    "HeadCount": "pigs:pig_count since:effective_from",
    "MeanWeight": "kg:weight_kg footage:video_id after_s:offset_s",
    "Scale": "at_s:time_s",
    "Settings": "waiting:pending_options earlier_positions:previous_poses size:reference_size",
    "InferenceConfig": """tracks:mot_fingerprint own_ids:has_external_ids all_masks:has_all_masks
        looks:embedding_model_id reader:ocr_model_id""",
    "DatedVideo": "footage:video_id hints:filename_hints given_start:explicit_start created:creation_time",
    "Video": """beginnings:prefix_digests short:is_fully_hashed stamps:stat_hashes claimed_s:header_duration_s
        read_s:demuxed_duration_s frames:last_frame_number damaged_frames:corrupt_frame_count
        reshaped_frames:mismatched_frame_count forgotten:deleted_intervals wanted_again:needs_reprocessing
        complete:is_complete replaces:replaced_source_id""",
    "Clip": "kept:retained_intervals files:file_count cut_off:corrupt_file_names reshaped:mismatched_file_names",
    "Source": """track_space:id_namespace arrived_ns:created_ns stretch:pixel_scale method:inference_config
        lead_s:preceding_video_s live:is_live clock_s:first_timestamp_s wrong_clock:has_clock_error
        last_track:last_tracklet_id last_pig:last_pig_id chunks:chunk_sizes stills:snapshot_indexes""",
    "FilenameHints": "counted:has_part_counter",
    "DecoderCheckpoint": """number:frame_number key_packet:keyframe_packet_index zero_s:origin_s
        unstamped_s:extrapolated_s damaged:corrupt_frame_count reshaped:mismatched_frame_count""",
    "DeliveryLog": "alerts_until:episodes_until",
}
"""A named tuple is stored as an array, and so has no entry."""
_VALUES_BY_FIELD = {"status": "found:estimated unfitting:rejected", "defect": "twice:duplicated"}
_CHUNK_TABLES = """sightings:detections views:appearances outlines:contours numbers:online_assignments pieces:polygons
    walkers:weighing_samples reads:number_reads pictures:images"""
DAY_TABLES = """first:initial unaided:after_events final:corrected keys:tracklets landmarks:reference_boxes
    reads:visit_entries stays:visit_durations"""
_TABLE_FIELDS = """track:tracklet_id pig:pig_id certainty:identity_confidence joined:association_confidence
    lean:xy_correlation count:frame_count code:embedding back_view:top_view_probability standing:standing_probability
    in_view:visible_fraction quality:mask_quality piece:polygon_index way:orientation odds:log_odds label:label_index
    change:max_pixel_change dark:is_dark"""
_COLUMNS = "frames.number:frames.frame_number number_reads.number:number_reads.painted_number"
_STATE_KEYS = """last_chunk:last_chunk_index last_still_chunk:last_snapshot_chunk_index video:video_index
    position:decoder_checkpoint tracks:tracklets seen_s:last_seen_s lean:xy_correlation tangled:is_ambiguous
    bed:stationary_box bed_lean:stationary_xy_correlation bed_s:stationary_interval_s"""


def convert_record(record: dict[str, Any], model_type: type[M]) -> M:
    """Parse a JSON object with the field names of format 2. An unknown key at any depth raises `ValueError`."""
    return model_type.model_validate_json(json.dumps(_rename_fields(record, model_type)))


def rename_columns(columns: pa.Table, table_pairs: str = _CHUNK_TABLES) -> pa.Table:
    """Rename the `table.field` columns of a chunk or, with `DAY_TABLES`, those of a committed day."""
    parts = (name.partition(".") for name in columns.column_names)
    names = (_rename(table, table_pairs) + dot + _rename(field, _TABLE_FIELDS) for table, dot, field in parts)
    return columns.rename_columns([_rename(name, _COLUMNS) for name in names])


def rename_state(state: Any) -> Any:
    """Rename the keys of a chunk's resume state, at every depth."""
    if not isinstance(state, dict):
        return state
    pairs = f"{_STATE_KEYS} {_FIELDS_BY_CLASS['DecoderCheckpoint']}"
    return {_rename(key, pairs): rename_state(value) for key, value in state.items()}


def _rename_fields(value: Any, annotation: Any) -> Any:
    """Follow the type annotation, since one old name can have several meanings, and some keys are the user's."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list and isinstance(value, list):
        return [_rename_fields(item, arguments[0]) for item in value]
    if not isinstance(value, dict):
        return value
    if origin is dict:
        return {key: _rename_fields(item, arguments[1]) for key, item in value.items()}
    if origin:  # In every stored union, the first member has the fields of the others.
        return _rename_fields(value, arguments[0])
    pairs = " ".join(_FIELDS_BY_CLASS.get(base.__name__, "") for base in annotation.__mro__)
    renamed = {_rename(key, pairs): item for key, item in value.items()}
    if not issubclass(annotation, BaseModel):  # a dataclass or a TypedDict, whose values are all scalars
        return renamed
    for name, item in renamed.items():
        if name not in annotation.model_fields:
            raise ValueError(f"{annotation.__name__} has no field {name!r}")
        if name in _VALUES_BY_FIELD:
            renamed[name] = _rename(item, _VALUES_BY_FIELD[name])
        else:
            renamed[name] = _rename_fields(item, annotation.model_fields[name].annotation)
    return renamed


def _rename(name: str, pairs: str) -> str:
    return _parse_pairs(pairs).get(name, name)


@functools.cache
def _parse_pairs(pairs: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in pairs.split())
