"""Layout of the network's inputs and outputs. The torch and OpenVINO engines share it, so it imports neither."""

from enum import IntEnum

MODEL_FORMAT = 1
RANGES_PROPERTY = "ranges"
"""The ONNX property with the activation ranges for INT8. A file without it runs in floating point."""
PIXEL_MEAN = 114
PIXEL_STD = 57.5
"""The network normalises each pixel as (value - PIXEL_MEAN) / PIXEL_STD."""
MAX_PIGS = 300
STRIDE_PX = 8
"""The detector predicts a score, four box distances and an xy correlation for each cell of this size."""
FEATURE_STRIDE_PX = 4
SIZE_MULTIPLE_PX = 32
CROP_CELLS = 32
CROP_MARGIN = 1.2
"""A mask is predicted on a square grid of CROP_CELLS, over its prompt box enlarged by this factor."""
EDGE_CELLS = 96
"""A refined mask covers the same region with this many cells on each side."""


class MaskAttribute(IntEnum):
    """Columns of the mask head's second output, each from 0 to 1."""

    VISIBLE_FRACTION = 0
    """The fraction of the body that is not occluded."""
    MASK_QUALITY = 1
    """The predicted IoU of the mask."""


class PoseAttribute(IntEnum):
    """Columns of the probabilities that the embedding network predicts from a silhouette."""

    BACK_VIEW = 0
    """The pig is not on its side, and is viewed within about 35 degrees of vertical."""
    STANDING = 1
    HEAD_RIGHT = 2
    """The head is at the right end of the aligned crop."""
