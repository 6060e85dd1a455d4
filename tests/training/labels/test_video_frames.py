import numpy as np
import pytest

from pigbridge import InputError
from pigbridge.training.labels import shapes
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.labeled_image import decode_mask
from pigbridge.video.writer import write_video
from tests.helpers.label_files import CVAT_BOX, build_coco, save_image


def test_mot_labels_are_sampled_with_their_video_frames(video_path, tmp_path):
    (tmp_path / "gt.txt").write_text("1,1,20,10,40,30\n2,1,20,10,40,30\n9,1,25,10,40,30\n")
    assert [item.name for item in read_dataset(tmp_path / "gt.txt", video_path).items] == ["000001.jpg", "000009.jpg"]


def test_cvat_tracks_load_fully_labeled_frames_from_video(read_labels, tmp_path):
    path = tmp_path / "pen.mp4"
    write_video(path, ((index / 5, np.full((64, 96, 3), 7 * index, np.uint8)) for index in range(32)), 5)

    def build_track(track_id, *keyframes):
        boxes = "".join(f'<box frame="{frame}" outside="{outside}" {CVAT_BOX}/>' for frame, outside in keyframes)
        return f'<track id="{track_id}" label="pig">{boxes}</track>'

    tracks = build_track(0, (0, 0), (10, 0), (20, 0), (30, 0), (31, 1)) + build_track(1, (0, 0), (20, 0), (30, 1))
    items = read_labels({"annotations.xml": f"<annotations>{tracks}</annotations>"}, images=path).items
    object_counts = [(item.name, len(item.objects)) for item in items]
    assert object_counts == [("frame_000000.jpg", 2), ("frame_000020.jpg", 2), ("frame_000030.jpg", 1)]
    assert [item.load_image().mean() for item in items] == pytest.approx([0, 140, 210], abs=3)
    with pytest.raises(InputError, match="Neither the video nor its frames"):
        read_labels({})


def test_named_images_take_precedence_over_sibling_video(read_labels, tmp_path):
    save_image(tmp_path / "images/frame_0007.jpg")
    (item,) = read_labels(build_coco(file_name="frame_0007.jpg") | {"result.mp4": "not opened"}).items
    assert item.source == tmp_path / "images/frame_0007.jpg"


def test_annotations_are_rescaled_for_non_square_pixels():
    mask = np.zeros((50, 100), bool)
    mask[10:40, 20:60] = True
    for annotation in (shapes.convert_mask(mask), shapes.convert_polygon([20, 10, 60, 10, 60, 40, 20, 40])):
        rescaled = shapes.rescale_annotation(annotation, (2, 1), (200, 50))
        assert rescaled["bbox"] == [40, 10, 80, 30]
        assert (decode_mask(rescaled["segmentation"], (50, 200)) == mask.repeat(2, axis=1)).all()
