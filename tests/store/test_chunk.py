"""Serialisation of chunks."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.store.chunk import (
    APPEARANCE_DTYPE,
    CONTOUR_DTYPE,
    DETECTION_DTYPE,
    FRAME_DTYPE,
    Chunk,
    StoredImage,
    decode_chunks,
    encode_chunk,
)
from pigbridge.store.parquet_codec import decode_columns, serialize_columns


def create_random_chunk(rng, row_count):
    tables = [np.zeros(row_count, dtype) for dtype in (FRAME_DTYPE, DETECTION_DTYPE, APPEARANCE_DTYPE, CONTOUR_DTYPE)]
    for table in tables:
        for name in table.dtype.names:
            table[name] = rng.uniform(0, 200, table[name].shape)
    optional_tables = {"weighing_samples": tables[-1]} if row_count % 2 else {}
    return Chunk(*tables, [StoredImage(3, 1, b"jpeg")] * row_count, {"a": [row_count]}, optional_tables)


@given(seed=st.integers(0, 999), row_counts=st.lists(st.integers(0, 5), min_size=2, max_size=3))
def test_slice_of_file_round_trips_within_quantization_error(seed, row_counts):
    chunks = [create_random_chunk(np.random.default_rng(seed), row_count) for row_count in row_counts]
    content = serialize_columns(pa.concat_tables(map(encode_chunk, chunks), promote_options="permissive"))
    for expected, actual in zip(chunks[1:], decode_chunks(decode_columns(content).slice(1)), strict=True):
        assert (actual.images, actual.state) == (expected.images, expected.state)
        for table_name in ("frames", "detections", "appearances", "contours", "weighing_samples"):
            expected_table, actual_table = getattr(expected, table_name), getattr(actual, table_name)
            for name in expected_table.dtype.names:
                tolerance = {"area_px": 2, "points": 0.25}.get(name, 0.13)
                np.testing.assert_allclose(actual_table[name].astype(float), expected_table[name], 0, tolerance)
