import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge import InputError
from pigbridge.tracking.metrics import compute_tracking_metrics
from pigbridge.tracking.mot import MotFile

VALID_TEXT = "1,7,10.5,20,30,40,1\n2,7,1212.5,20,30,40,1\n"
VALID_BOXES = [[10.5, 20, 40.5, 60], [1212.5, 20, 1242.5, 60]]
TWO_CLASS_TEXT = "1,1,10,20,30,40,1,2,1\n1,99,50,20,30,40,1,1,1\n"
FUZZ_ALPHABET = '0123456789,;.- \n\tae"#|'


@pytest.fixture
def load_mot(tmp_path):
    def write_and_load(text, *arguments, **options):
        (tmp_path / "tracks.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        return MotFile(tmp_path / "tracks.txt", *arguments, **options)

    return write_and_load


def format_lines(*suffixes):
    """Format one box in frame 1 for each suffix, which holds columns 7 onwards. IDs count from 1."""
    return "".join(f"1,{track_id},10,20,30,40,{suffix}\n" for track_id, suffix in enumerate(suffixes, start=1))


@pytest.mark.parametrize(
    "text",
    [
        "frame,id,x,y,w,h,conf\n" + VALID_TEXT,
        "0,1,2,3,4,5,6\n" + VALID_TEXT,
        "2027-01-02 Stall Süd\n,,,\n".encode("cp1252") + VALID_TEXT.encode(),
        "\ufeff" + VALID_TEXT.replace("\n", "\r\n\r\n"),
        VALID_TEXT + "# the end\n",
        VALID_TEXT.replace(",", "   "),
        VALID_TEXT.replace(",", ", "),
        VALID_TEXT.replace(",", "|"),
        VALID_TEXT.replace(",", "\t").encode("utf-16"),
        VALID_TEXT.replace(",", ";").replace(".", ","),
        '"1,7,10.5,20,30,40,1"\n"2,7,1212.5,20,30,40,1"',
        ",1,7,10.5,20,30,40,1,\n,2,7,1212.5,20,30,40,1,",
        "2.0,7.0,1.2125e+03,20,30,40\n1,7,10.5,20,30,40",
        VALID_TEXT.replace("1212.5", '"1,212.5"'),
        "1;7;10,5;20;30;40\n2;7;1.212,5;20;30;40",
        "1;7;10,5;20;30;40\n2;7;1\u00a0212,5;20;30;40",
        "1\t7\t10,500\t20,000\t30,000\t40,000\n2\t7\t1212,500\t20,000\t30,000\t40,000",
        "Track ID,FRAME,w,h,bb_left,bb_top\n7,1,30,40,10.5,20\n7,2,30,40,1212.5,20",
        ",frame,id,x,y,w,h\n0,1,7,10.5,20,30,40\n1,2,7,1212.5,20,30,40",
    ],
)
def test_format_variants_parse_identically(load_mot, text):
    mot_file = load_mot(text)
    assert (mot_file.frames.tolist(), mot_file.ids.tolist()) == ([1, 2], [7, 7])
    assert mot_file.boxes.tolist() == VALID_BOXES


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (VALID_TEXT + "3,7,1,2,x,4", "line 3.*six numbers"),
        (VALID_TEXT + "0,7,1,2,3,4", "line 3.*count from 1"),
        (VALID_TEXT + "2,7,1,2,3,4", "line 3.*already"),
        (VALID_TEXT + "3,7,1,2,-3,4", "line 3.*negative"),
        (VALID_TEXT + "3,7,1,212.5,20,30,40,1", "line 3.*comma inside a number"),
        (VALID_TEXT + "3,7,10,20,30,4", "line 3.*truncated"),
        (VALID_TEXT + '3,7,"10,20,30,40,1', "line 3.*quotation mark"),
        (VALID_TEXT + "3,7,10,20,30,40,feeder", "line 3.*column 7"),
        ("1;7;10;20;30;40\n2;7;1.212;20;30;40", 'line 2.*"1.212" could be'),
        ("frame,id,x1,y1,x2,y2\n1,7,10,20,40,60", '"x2" where the width belongs'),
        ("frame,id,cx,cy,w,h\n1,7,10,20,40,60", '"cx" where the left belongs'),
        (format_lines("0,1,1", "0,1,1"), "to be ignored"),
        (TWO_CLASS_TEXT, "classes in column 8: 1, 2.*--pig-class"),
        (format_lines("0.9,0,-1,-1", "0.8,1,-1,-1"), "classes in column 8: 0, 1"),
        (format_lines("0.9,pig", "0.8,feeder"), "classes in column 8: feeder, pig"),
    ],
)
def test_invalid_or_ambiguous_file_is_rejected_with_cause(load_mot, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_mot(text)


@pytest.mark.parametrize(
    ("suffixes", "ids", "confidences"),
    [
        pytest.param(["1,4.48,5.5,0", "0,3.1,2.2,0", "1,6,7.5,0"], [1, 3], [1, 1], id="MOT15 truth"),
        pytest.param(["1,448,550,0", "1,310,220,0"], [1, 2], [1, 1], id="MOT15 truth in whole centimetres"),
        pytest.param(["1,1,0.86", "0,7,1", "0,1,0.1", "1,1,0"], [1, 4], [1, 1], id="MOT16 to MOT20 truth"),
        pytest.param(["0.9,-1,-1,-1", "0.5,-1,-1,-1"], [1, 2], [0.9, 0.5], id="scores"),
        pytest.param(["0.9,1,1", "0.00,1,1", "1.00,1,1"], [1, 2, 3], [0.9, 1, 1], id="scores and a class"),
        pytest.param(["0.9,1,0", "0.5,1,7"], [1, 2], [0.9, 0.5], id="scores, a class and an index"),
        pytest.param(["-1,-1,-1,0", "-1,-1,-1,1"], [1, 2], [1, 1], id="no scores"),
        pytest.param(["0,-1,-1,-1", "0,-1,-1,-1"], [1, 2], [1, 1], id="zeros for scores"),
    ],
)
def test_columns_7_to_10_follow_detected_mot_variant(load_mot, suffixes, ids, confidences):
    detections = load_mot(format_lines(*suffixes)).get_detections(1)
    assert (detections.tracker_id.tolist(), detections.confidence.tolist()) == (ids, confidences)


def test_perfect_tracks_score_100_with_ignored_ground_truth_box(load_mot):
    scores = compute_tracking_metrics(load_mot(format_lines("1,1,1", "0,1,1")), load_mot(format_lines("0.9,-1,-1,-1")))
    assert scores == {"hota": 100, "idf1": 100, "identity_recall": 100, "switches": 0}


def test_pig_class_is_selected_by_number_or_name(load_mot, tmp_path):
    (tmp_path / "labels.txt").write_text("feeder\nPig\n")
    assert [load_mot(TWO_CLASS_TEXT, pig_class).ids.tolist() for pig_class in (2, "2", "pig", 1)] == [
        [1],
        [1],
        [1],
        [99],
    ]
    assert load_mot(TWO_CLASS_TEXT, 1).fingerprint != load_mot(TWO_CLASS_TEXT, 2).fingerprint
    with pytest.raises(InputError, match=r"1 \(feeder\), 2 \(Pig\)"):
        load_mot(TWO_CLASS_TEXT, "sow")
    with pytest.raises(InputError, match=r"1 \(feeder\)\."):
        load_mot(format_lines("1,1,1"), "pig")
    assert load_mot(format_lines("0.9,1,1"), "pig", accept_single_class=True).ids.tolist() == [1]
    assert load_mot(VALID_TEXT, "pig").ids.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("suffix", "column_7"), [("", np.nan), (",1,1,1", 1), (",0.9,-1,-1,-1", 0.9), (",0.9,1,1", 0.9)]
)
def test_fingerprint_hashes_first_seven_columns(load_mot, suffix, column_7):
    numbers = np.array([[2, 7, 10.5, 20, 30, 40, column_7], [1, -1, 12, 20, 30, 40, column_7]])
    mot_file = load_mot(f"2,7,10.5,20,30,40{suffix}\n1,-1,12,20,30,40{suffix}\n")
    assert mot_file.fingerprint == hashlib.sha256(numbers.tobytes()).hexdigest()[:12]


@given(
    seed=st.integers(0, 1000),
    separator=st.sampled_from(",;\t"),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("'", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_locale_number_formats_round_trip(load_mot, seed, separator, marks, encoding):
    rng, locale_table = np.random.default_rng(seed), str.maketrans(dict(zip(",.", marks, strict=True)))
    frames, boxes = np.sort(rng.choice(3000, 5, replace=False)) + 1, rng.integers(8, 12_000, (5, 4)) / 4
    rows = [[f"{frame:,}", "7", *(f"{value:,.2f}" for value in box)] for frame, box in zip(frames, boxes, strict=True)]
    lines = [separator.join(f'"{cell.translate(locale_table)}"' for cell in row) for row in rows]
    mot_file = load_mot("\r\n".join(["Pen 3, süd", *lines]).encode(encoding))
    assert mot_file.frames.tolist() == frames.tolist()
    assert mot_file.boxes.tolist() == np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).tolist()


@given(prefix=st.sampled_from(["", VALID_TEXT, "1,7,10,20,"]), text=st.text(FUZZ_ALPHABET, max_size=60))
def test_arbitrary_text_is_parsed_or_rejected_with_file_name(load_mot, prefix, text):
    try:
        boxes = load_mot(prefix + text).boxes
    except InputError as error:
        assert "tracks.txt" in str(error)
    else:
        assert np.isfinite(boxes).all()
        if prefix == VALID_TEXT:
            assert all(box in boxes.tolist() for box in VALID_BOXES)


@given(text=st.text(FUZZ_ALPHABET, max_size=60))
def test_arbitrary_comments_after_valid_lines_are_ignored(load_mot, text):
    comments = "".join(f"#{line}\n" for line in text.splitlines())
    assert load_mot(VALID_TEXT + comments).boxes.tolist() == VALID_BOXES
