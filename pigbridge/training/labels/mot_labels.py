"""Reader for MOT files as per-frame box labels."""

from pathlib import Path

from pigbridge.tracking.mot import read_mot_boxes
from pigbridge.tracking.mot_parser import BOX_COLUMNS
from pigbridge.training.labels.records import LabelRecord


def read_mot(path: Path) -> list[LabelRecord]:
    """Return one record for each labelled frame. An ignored box becomes a crowd region, not object or background."""
    table = read_mot_boxes(path)
    table = table[table["class"].isin(table.loc[~table["ignored"], "class"])]
    if table["class"].nunique() == 1 and table["name"].eq(table["class"]).all():
        table = table.assign(name="pig")
    records: dict[int, LabelRecord] = {}
    columns = (table["frame"].astype(int), table[BOX_COLUMNS].to_numpy().tolist(), table["name"], table["ignored"])
    for frame_number, box, category, is_ignored in zip(*columns, strict=True):
        record = records.setdefault(frame_number, LabelRecord(f"{frame_number:06}", [], frame_number=frame_number))
        record.annotations.append({"category": category, "bbox": box, "iscrowd": int(is_ignored)})
    return [records[frame_number] for frame_number in sorted(records)]
