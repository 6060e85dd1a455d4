import cv2
import numpy as np
import pytest

import pigbridge
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.labeled_image import build_labeled_image
from pigbridge.training.labels.writers import write_yolo
from pigbridge.training.scenes.object_replacement import generate_augmented_dataset
from tests.helpers.training_data import build_leaf_dataset, build_two_part_dataset, decode_masks


def test_pasted_objects_keep_class_color_and_size_on_custom_background():
    background = build_labeled_image(np.full((120, 160, 3), (0, 200, 0), np.uint8), [])
    augmented = generate_augmented_dataset(build_two_part_dataset(), [background], 60, 160)
    dominant_channels, areas = {"trunk": 2, "head": 0}, {"trunk": [], "head": []}
    for item in augmented.items:
        for annotation, mask in zip(item.objects, decode_masks(item), strict=True):
            assert item.load_image()[mask].mean(axis=0).argmax() == dominant_channels[annotation["category"]]
            areas[annotation["category"]].append(mask.sum())
    assert min(map(len, areas.values())) > 50
    assert np.median(areas["trunk"]) > 2.5 * np.median(areas["head"])
    assert sum(np.median(item.load_image()[..., 1]) > 150 for item in augmented.items) > 2


def test_augmentation_rejects_labels_without_masks():
    with pytest.raises(pigbridge.InputError, match="annotate"):
        generate_augmented_dataset(build_two_part_dataset().drop_masks(), [], 1, 160)


def test_every_visible_pasted_object_has_yolo_label(tmp_path):
    augmented = generate_augmented_dataset(build_leaf_dataset(), [], 20, 160)
    for item in read_dataset(write_yolo(augmented, tmp_path, "")).items:
        is_red = item.load_image().argmax(axis=2) == 2
        is_labeled = cv2.dilate(decode_masks(item).any(axis=0).view(np.uint8), None) > 0
        assert is_red.sum() > 1000
        assert (is_red & ~is_labeled).sum() < 5


def test_augmented_images_match_source_object_count_and_area():
    dataset = build_leaf_dataset()
    augmented, source = generate_augmented_dataset(dataset, [], 20, 320), dataset.items[0]
    object_counts = [len(item.objects) for item in augmented.items]
    assert {item.size for item in augmented.items} == {(320, 240)}
    assert 4 <= np.median(object_counts) <= max(object_counts) <= len(source.objects)
    coverage = np.median([decode_masks(item).any(axis=0).mean() for item in augmented.items])
    assert coverage == pytest.approx(decode_masks(source).any(axis=0).mean(), rel=0.25)
