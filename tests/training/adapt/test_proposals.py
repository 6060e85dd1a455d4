import numpy as np
import pytest
import supervision as sv

import pigbridge
from pigbridge.training.adapt.proposals import (
    Proposals,
    find_sources,
    generate_proposals,
    suppress_static_false_positives,
)
from pigbridge.training.weak.prompts import rasterize_boxes


@pytest.mark.parametrize("use_images", [False, True])
def test_confident_proposals_match_pig_count(video_path, coco_labels_path, use_images):
    sources = find_sources([coco_labels_path.parent if use_images else video_path])
    samples = list(generate_proposals(sources, 3, pigbridge.Model()))
    assert [(sample.detections.confidence > 0.5).sum() for sample in samples] == [4, 4, 4]
    assert len({sample.image.tobytes() for sample in samples}) == 3


def test_static_false_positive_is_removed_and_sleeping_pig_is_kept():
    # The first box is static and detected in every other sample. The second is static too, but always detected.
    samples = []
    for index in range(8):
        boxes = np.array(
            [[10, 10, 50, 30], [100, 10, 140, 30]]
            + [[10 + 18 * index, y, 40 + 18 * index, y + 20] for y in (50, 90, 130)],
            float,
        )
        masks = rasterize_boxes(boxes, (160, 200))
        image = np.dstack([masks.any(axis=0).astype(np.uint8) * 200] * 3)
        detections = sv.Detections(boxes, masks, confidence=np.array([0.7, 0.8, 0.8, 0.8, 0.8]))
        samples.append(Proposals(image, detections[index % 2 :]))
    filtered = suppress_static_false_positives(samples)
    assert [sample.detections.confidence.tolist() for sample in filtered] == [[0.8] * 4] * 8
