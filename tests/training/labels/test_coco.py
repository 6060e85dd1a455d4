import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pigbridge import InputError
from pigbridge.training.labels.labeled_image import IGNORE_ID
from tests.helpers.label_files import BOX, FULL_IMAGE_RLE, build_coco

VALID_FIELDS = [
    ("bbox", [5, 6, 30, 20]),
    ("segmentation", None),
    ("segmentation", []),
    ("iscrowd", None),
    ("iscrowd", 0),
    ("attributes", None),
    ("category_id", 0),
    ("image_id", 0),
]


@pytest.mark.parametrize(
    ("fields", "pig_count"),
    [({"attributes": {"occluded": False}}, 2), ({}, 1), ({"attributes": {"is_crowd": True}}, 1)],
)
def test_iscrowd_mask_is_object_only_in_cvat_export(read_labels, fields, pig_count):
    labeled_image = read_labels(build_coco({}, {"iscrowd": 1, "segmentation": FULL_IMAGE_RLE} | fields))[0]
    assert len(labeled_image.boxes) == pig_count
    assert (labeled_image.instance_map == IGNORE_ID).any() == (pig_count == 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_category_names_keep_non_ascii_characters(read_labels, encoding):
    text = build_coco()["result.json"].replace('"pig"', '" Läufer Rüvü-Reçböfö"')
    assert read_labels({"result.json": text.encode(encoding)}).categories == ["Läufer Rüvü-Reçböfö"]


@given(
    field=st.tuples(
        st.sampled_from(["bbox", "segmentation", "iscrowd", "attributes", "category_id", "image_id"]),
        st.recursive(st.none() | st.integers(-9, 99) | st.text("a1", max_size=2), st.lists, max_leaves=8),
    )
)
@example(field=("bbox", [5, 6, 30, 20]))
@example(field=("segmentation", []))
@example(field=("iscrowd", 0))
@example(field=("category_id", 0))
def test_arbitrary_field_value_is_read_correctly_or_rejected_with_file_name(read_labels, field):
    key, value = field
    try:
        boxes = read_labels(build_coco({key: value}))[0].boxes
    except InputError as error:
        assert field not in VALID_FIELDS
        assert "result.json" in str(error) or "a.jpg" in str(error)
        return
    if key == "bbox":
        left, top, width, height = map(float, value)
        assert boxes.tolist() == [[left, top, left + width, top + height]]
    else:
        assert boxes.tolist() == [BOX]


@given(left=st.integers(0, 50), top=st.integers(0, 25), width=st.integers(2, 50), height=st.integers(2, 25))
def test_any_box_inside_image_is_accepted(read_labels, left, top, width, height):
    dataset = read_labels(build_coco({"bbox": [left, top, width, height]}))
    assert dataset[0].boxes.tolist() == [[left, top, left + width, top + height]]
