"""Loading and validating pen files."""

from pathlib import Path

import pytest

from pigbridge import InputError, Pen
from pigbridge.derive.pipeline import validate_inputs
from pigbridge.pen.settings import Settings


@pytest.mark.parametrize(
    "example_path", sorted(Path(__file__).parents[2].glob("calib/*_pen.toml")), ids=lambda path: path.name
)
def test_example_pen_file_loads(example_path):
    settings = Settings().with_updates(example_path)
    validate_inputs(settings, (1920, 1080))
    assert settings.pen.name


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        ("pigz = 12", "pigz is not a known key. Did you mean pigs"),
        ("[camera]\npigs = 12", "above the first"),
        ("[camera]\nheight_m = 280", "camera.height_m.*20"),
        ("[camera]\nheight_m = 2,8", "not valid TOML.*line 2"),
        ("timezone = 'CEST'", "timezone.*Europe/Copenhagen"),
        ("outline_px = [[0,0],[9,0],[9,9]]", "camera.size_px is missing"),
        ("format = 2", "format"),
        ("[[stations]]\nfile = 'a.csv'\ncolums = {}", "Did you mean stations.columns"),
    ],
)
def test_invalid_pen_file_error_names_key_and_fix(tmp_path, text, error_pattern):
    (tmp_path / "pen.toml").write_text(text)
    with pytest.raises(InputError, match=error_pattern):
        Pen.load(tmp_path / "pen.toml")


@pytest.mark.parametrize("path", [r"D:\pigs\weights.csv", r"D:\new\table.csv", r"C:\Users\w.csv"])
def test_windows_path_in_double_quotes_gets_hint(tmp_path, path):
    (tmp_path / "pen.toml").write_text(f'weights = "{path}"')
    with pytest.raises(InputError, match="Windows path goes in single quotes"):
        Pen.load(tmp_path / "pen.toml")
