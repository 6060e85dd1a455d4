import pytest

from pigbridge import InputError
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.labeled_image import encode_mask
from pigbridge.training.labels.writers import write_coco, write_yolo
from tests.helpers.label_files import YOLO_BOX, build_coco, build_yolo, save_image


@pytest.mark.parametrize(
    ("orientation", "files", "exif"),
    [
        (3, build_coco(), "ignored"),
        (3, build_coco({"bbox": [40, 10, 40, 30]}), "applied"),
        (6, build_coco(width=100, height=50), None),
        (6, build_coco({"bbox": [10, 20, 30, 40]}, width=50, height=100), None),
        (6, build_coco({"bbox": [10, 20, 30, 40]}, info={"contributor": "Label Studio"}, width=100, height=50), None),
    ],
)
def test_labels_align_with_exif_rotated_image_and_survive_export(read_labels, tmp_path, orientation, files, exif):
    save_image(tmp_path / "images/a.jpg", orientation)
    dataset = read_labels(files, exif=exif)
    annotation = dataset.items[0].annotations[0]
    annotation["segmentation"] = encode_mask(dataset[0].image[..., 0] > 128)
    write_coco(dataset, tmp_path / "export.json", "")
    coco_copy, yolo_copy = read_dataset(tmp_path / "export.json"), read_dataset(write_yolo(dataset, tmp_path / "y", ""))
    for version in (dataset, coco_copy, yolo_copy):
        left, top, right, bottom = version[0].boxes[0].round().astype(int)
        assert (version[0].image[top:bottom, left:right, 0] > 128).sum() == 40 * 30


@pytest.mark.parametrize(("orientation", "files"), [(3, build_coco(width=100, height=50)), (6, build_yolo(YOLO_BOX))])
def test_ambiguous_exif_orientation_is_rejected(read_labels, tmp_path, orientation, files):
    save_image(tmp_path / "images/a.jpg", orientation)
    with pytest.raises(InputError, match=r"a.jpg: an EXIF tag.*--exif"):
        read_labels(files)
