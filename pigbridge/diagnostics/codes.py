"""Diagnostic codes and severities. Their values are public and stored: never rename or reuse one."""

from enum import StrEnum, auto


class Severity(StrEnum):
    """How much a diagnostic affects the results."""

    INFO = auto()
    """Describes a decision or an optional input. Nothing is wrong."""
    WARNING = auto()
    """Some results are missing or uncertain, or part of an input was skipped."""
    ERROR = auto()
    """Data was lost, a whole file is unusable, or an output was not written or sent."""


class DiagnosticCode(StrEnum):
    """The condition that a diagnostic reports. Each value is the member's name in lower case."""

    # Input video
    EARLIER_VIDEOS_INCLUDED = auto()
    VIDEO_BEING_WRITTEN = auto()
    VIDEO_DATE_IMPLAUSIBLE = auto()
    LIVE_CLOCK_IMPLAUSIBLE = auto()
    VIDEO_IN_ARCHIVED_DAY = auto()
    VIDEO_DUPLICATED = auto()
    VIDEO_UNDATED = auto()
    VIDEO_DATE_AMBIGUOUS = auto()
    VIDEO_CORRUPT = auto()
    VIDEO_VIEW_CHANGED = auto()
    VIDEO_TIMES_OVERLAP = auto()
    VIDEO_BLANK = auto()

    # Store
    OBSERVATIONS_LOST = auto()
    DATABASE_RESTORED = auto()
    STORED_NOTE = auto()

    # Camera and model
    CAMERA_MOVED = auto()
    CAMERA_MOVED_UNMEASURED = auto()
    CAMERA_MOVED_NEEDS_CALIBRATION = auto()
    CAMERA_MOVED_NEEDS_WEIGHING = auto()
    OPTION_OVERRIDDEN = auto()
    MODEL_CHANGED = auto()
    VIDEO_NOT_REPROCESSED = auto()
    SAVED_FPS_APPLIED = auto()
    SAVED_TRACKS_NOT_APPLIED = auto()

    # Sheets and station logs
    PEN_FILE_MISSING = auto()
    INPUT_FILE_UNREADABLE = auto()
    WORKSHEET_SKIPPED = auto()
    SHEET_ROW_SKIPPED = auto()
    MORE_SHEET_ROWS_SKIPPED = auto()
    EVENT_PIG_ABSENT = auto()
    STATION_ZONE_UNKNOWN = auto()
    STATION_CLOCK_ESTIMATED = auto()
    STATION_CLOCK_ASSUMED = auto()
    STATION_CLOCK_INCONSISTENT = auto()
    STATION_VISITS_OUTSIDE_VIDEO = auto()

    # Scale weights
    SCALE_WEIGHT_CONFLICT = auto()
    SCALE_WEIGHT_IMPLAUSIBLE = auto()
    SCALE_WEIGHT_OUTLIER = auto()
    SCALE_WEIGHTS_INCONSISTENT = auto()
    MORE_SCALE_WEIGHTS_REJECTED = auto()
    SCALE_WEIGHT_PIG_UNKNOWN = auto()
    SCALE_WEIGHT_WITHOUT_VIEW = auto()
    WEIGHT_CURVE_UNIT_MISMATCH = auto()
    BATCH_NOT_WEIGHED = auto()
    MEAN_WEIGHT_PENDING = auto()

    # Batches and identity corrections
    NEW_BATCH_DETECTED = auto()
    POSSIBLE_NEW_BATCH = auto()
    STORED_BATCH_QUESTION = auto()
    CORRECTION_APPLIED = auto()
    CORRECTION_WITHOUT_DETECTION = auto()
    CORRECTION_PIG_UNAVAILABLE = auto()
    IDENTITIES_REASSIGNED = auto()

    # Detection and identity
    NO_PIGS_DETECTED = auto()
    LOW_DETECTION_CONFIDENCE = auto()
    HEAD_COUNT_EXCEEDED = auto()
    TRACKS_UNASSIGNED = auto()
    PIGS_MISSING = auto()
    IDENTITIES_FRAGMENTED = auto()
    LOW_IDENTITY_CONFIDENCE = auto()
    PAINTED_NUMBERS_NOT_PROCESSED = auto()
    PAINTED_NUMBERS_ALL_UNREAD = auto()
    PAINTED_NUMBERS_PARTLY_UNREAD = auto()
    PAINTED_NUMBER_ILLEGIBLE = auto()
    PAINTED_NUMBER_MIRRORED = auto()
    PAINTED_NUMBER_DUPLICATED = auto()

    # Empty columns
    DISTANCE_FRAME_RATE_TOO_LOW = auto()
    POSTURE_UNAVAILABLE = auto()
    METRES_NOT_CALIBRATED = auto()
    METRES_INCOMPLETE = auto()
    WEIGHT_CAMERA_OBLIQUE = auto()
    WEIGHT_PIXELS_NOT_SQUARE = auto()
    WEIGHT_SAMPLES_MISSING = auto()
    SCALE_WEIGHT_MISSING = auto()
    FORECAST_UNAVAILABLE = auto()

    # Outputs and notifications
    OUTPUT_FILE_LOCKED = auto()
    EXPORT_IMAGES_MISSING = auto()
    EXPORT_OMITS_ARCHIVED_DAYS = auto()
    HEARTBEAT_FAILED = auto()
    NOTIFICATION_DEFERRED = auto()
    NOTIFICATION_FAILED = auto()


BATCH_QUESTION_CODES = frozenset({DiagnosticCode.POSSIBLE_NEW_BATCH, DiagnosticCode.STORED_BATCH_QUESTION})
"""Codes that a `new batch` or `same batch` event resolves."""
