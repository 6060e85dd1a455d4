"""Reader for Pascal VOC boxes."""

from pathlib import Path
from xml.etree.ElementTree import Element

from pigbridge.errors import InputError
from pigbridge.training.labels import shapes
from pigbridge.training.labels.records import LabelRecord, parse_image_size


def read_voc(path: Path, root: Element) -> LabelRecord:
    """Read one image's VOC annotation.

    Args:
        path: The XML file, for error messages.
        root: Its parsed `<annotation>` element.

    Returns:
        The image's boxes, in 0-based pixel coordinates.

    Raises:
        InputError: If the file is a CVAT export with masks, since its XML omits those objects.
    """
    is_datumaro = root.findtext("source/annotation") == root.findtext("source/image") == "Unknown"
    is_label_studio = root.findtext("owner/name") == "Label Studio"
    if is_datumaro and root.findtext("segmented") == "1":
        raise InputError(f'{path} omits the objects that are masks. Export as COCO or "CVAT for images".')
    # VOC coordinates are 1-based, but CVAT (through datumaro) and Label Studio write them 0-based.
    origin = 0 if is_datumaro or is_label_studio else 1
    annotations = []
    for element in root.findall("object"):
        left, top, right, bottom = (
            float(_get_required_text(element, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")
        )
        rotation_deg = float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
        box = shapes.convert_box([left - origin, top - origin, right, bottom], rotation_deg)
        annotations.append(box | {"category": _get_required_text(element, "name")})
    size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
    return LabelRecord(_get_required_text(root, "filename"), annotations, size)


def _get_required_text(element: Element, child_path: str) -> str:
    text = element.findtext(child_path, "").strip()
    if not text:
        raise KeyError(child_path)
    return text
