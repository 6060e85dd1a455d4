import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pigbridge import InputError
from tests.helpers.label_files import BOX, YOLO_BOX, YOLO_POLYGON, build_yolo, save_image


def test_label_files_match_images_in_separate_directory(read_labels, tmp_path_factory):
    image_directory = tmp_path_factory.mktemp("images")
    save_image(image_directory / "pen.3.png")
    items = read_labels({"labels/pen.3.txt": YOLO_BOX}, images=image_directory).items
    assert [(item.name, item.boxes.tolist()) for item in items] == [("a.jpg", []), ("pen.3.png", [BOX])]


def test_oriented_boxes_are_not_read_as_masks(read_labels):
    (annotation,) = read_labels(build_yolo("0 0.3 0.2 0.5 0.6 0.4 0.8 0.2 0.4")).items[0].objects
    assert annotation == {"category": "pig", "bbox": [20, 10, 30, 30]}


@given(prefix=st.sampled_from(["", YOLO_BOX, YOLO_POLYGON]), suffix=st.text("0123456789,;.- \nae", max_size=40))
@example(prefix=YOLO_BOX, suffix=" \n")
@example(prefix=YOLO_POLYGON, suffix="\n\n")
def test_arbitrary_text_is_parsed_or_rejected_with_file_name(read_labels, prefix, suffix):
    is_valid = not suffix.strip()
    try:
        boxes = read_labels(build_yolo(prefix + suffix))[0].boxes
    except InputError as error:
        assert not is_valid
        assert "a.txt" in str(error) or "a.jpg" in str(error)
        return
    assert np.isfinite(boxes).all()
    if is_valid:
        assert boxes.round(2).tolist() == ([BOX] if prefix else [])


@given(
    left=st.integers(0, 50),
    top=st.integers(0, 25),
    width=st.integers(2, 50),
    height=st.integers(2, 25),
    separator=st.sampled_from([" ", "\t", ",", ", ", ";"]),
    trailing_values=st.sampled_from([(), (0.93,), (17,), (0.93, 17)]),
)
def test_any_box_inside_image_is_accepted(read_labels, left, top, width, height, separator, trailing_values):
    values = [0, (left + width / 2) / 100, (top + height / 2) / 50, width / 100, height / 50, *trailing_values]
    (box,) = read_labels(build_yolo(separator.join(map(str, values))))[0].boxes
    assert box == pytest.approx([left, top, left + width, top + height], abs=1e-3)
