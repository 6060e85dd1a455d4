import pytest
import supervision as sv

import pigbridge
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.part_merging import merge_parts_by_id
from pigbridge.training.labels.writers import write_yolo
from tests.helpers.training_data import build_two_part_dataset, decode_masks


def test_parts_merge_by_id_and_remain_one_object_in_yolo(tmp_path):
    dataset = build_two_part_dataset()
    merged = merge_parts_by_id(dataset, "pig")
    assert (merged.categories, merged.items[0].boxes.tolist()) == (["pig"], [[25, 42, 125, 79]])
    union = decode_masks(dataset.items[0]).any(axis=0)
    assert (decode_masks(merged.items[0]) == union).all()
    assert sv.mask_iou_batch(decode_masks(read_dataset(write_yolo(merged, tmp_path, "")).items[0]), union[None]) > 0.93
    with pytest.raises(pigbridge.InputError, match="which object"):
        merge_parts_by_id(read_dataset(tmp_path), "pig")
