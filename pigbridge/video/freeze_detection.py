"""Distinguishes a frozen video signal from a pen in which nothing moves.

After each keyframe, an encoder refines a frozen image until it converges, and then repeats it unchanged. Sensor noise
never converges.
"""

import cv2
import numpy as np

from pigbridge.array_utils import Image
from pigbridge.video.frame import Frame

_ANALYSIS_WIDTH_PX = 320
"""Frames are compared at this size, for which the thresholds below were tuned. Raising it costs time."""
_MAX_REFINEMENT_LEVELS = 10
"""Largest change that an encoder makes to a frozen image. Raising it classifies a twitching ear as frozen."""
_MAX_CONVERGED_LEVELS = 3
_MAX_CONVERGED_FRACTION = 0.2
"""Largest change, and fraction of changed pixels, after convergence. Raising them classifies faint noise as frozen."""
_CONVERGENCE_TIMEOUT_S = 4.5
"""About the longest keyframe interval. Raising it to ten seconds makes one repeated frame count as a freeze."""
_CAPTION_BAND_FRACTION = 0.12
_CAPTION_HEIGHT_FRACTION = 0.07
"""A clock overlay is this near the top or bottom, and this tall. Raising them hides pigs that move by the walls."""


class FreezeDetector:
    """Compares each frame with the previous one."""

    def __init__(self) -> None:
        self._previous_gray: Image | None = None
        self._chunk_index: int | None = None
        self._last_converged_s = 0.0

    def is_frozen(self, frame: Frame, scaled_image: Image, chunk_index: int) -> bool:
        """Record a frame, and check whether it may repeat the previous one.

        Args:
            frame: The next frame.
            scaled_image: The same frame at any size that is already converted. It is used if it is large enough.
            chunk_index: The detector's state is reset whenever this changes.

        Returns:
            True if the changes are no more than an encoder makes to a frozen image.
        """
        size = frame.compute_scaled_size(min(_ANALYSIS_WIDTH_PX / max(frame.size), 1))
        gray = cv2.cvtColor(
            scaled_image if scaled_image.shape[1] >= size[0] else frame.get_image(size), cv2.COLOR_BGR2GRAY
        )
        gray = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
        previous_gray, self._previous_gray = self._previous_gray, gray
        if previous_gray is None or chunk_index != self._chunk_index:
            self._chunk_index, self._last_converged_s = chunk_index, frame.time_s
            return False
        difference = _crop_clock_overlays(cv2.absdiff(previous_gray, gray))
        max_difference = int(difference.max())
        if (
            max_difference <= _MAX_CONVERGED_LEVELS
            and np.count_nonzero(difference) <= _MAX_CONVERGED_FRACTION * difference.size
        ):
            self._last_converged_s = frame.time_s
        return (
            max_difference <= _MAX_REFINEMENT_LEVELS and frame.time_s - self._last_converged_s <= _CONVERGENCE_TIMEOUT_S
        )


def _crop_clock_overlays(difference: Image) -> Image:
    """Crop the top and bottom bands, unless the change there is too tall to be a line of text."""
    band_rows = max(round(_CAPTION_BAND_FRACTION * len(difference)), 1)
    is_changed_row = difference.max(axis=1) > _MAX_REFINEMENT_LEVELS
    changed_rows = max(np.count_nonzero(is_changed_row[:band_rows]), np.count_nonzero(is_changed_row[-band_rows:]))
    return difference if changed_rows > _CAPTION_HEIGHT_FRACTION * len(difference) else difference[band_rows:-band_rows]
