"""Editing individual keys of a pen file."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge import InputError, Pen
from pigbridge.pen.config_editor import KeyChange, apply_key_changes, write_pen

EXAMPLE_TOML = (Path(__file__).parents[2] / "calib" / "measured_pen.toml").read_text()


@given(
    name=st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1), newline=st.sampled_from(["\n", "\r\n"])
)
def test_adding_and_removing_any_name_restores_file(name, newline):
    with TemporaryDirectory() as directory:
        path, change = Path(directory, "pen.toml"), KeyChange(key=("names", "9"), after=name)
        path.write_text(EXAMPLE_TOML, newline=newline)
        original_bytes = path.read_bytes()
        apply_key_changes(path, [change])
        assert Pen.load(path).names == {4: "DK 1207", 9: name}
        assert '4 = "DK 1207"\n9 = ' in path.read_text("utf-8")
        apply_key_changes(path, [change.inverse])
        assert path.read_bytes() == original_bytes


@pytest.mark.parametrize("text", ['names = { 1 = "A" }\n', 'names.1 = "A"\npigs = 4', '[names]\n1 = "A"\n[camera]\n'])
def test_key_is_added_to_every_toml_table_syntax(tmp_path, text):
    (path := tmp_path / "pen.toml").write_text(text)
    apply_key_changes(path, [KeyChange(key=("names", "2"), after="B"), KeyChange(key=("events",), after="e.csv")])
    pen = Pen.load(path)
    assert pen.names == {1: "A", 2: "B"}
    assert pen.events.name == "e.csv"


def test_deleted_section_keeps_comments_and_stale_change_is_rejected(tmp_path):
    (path := tmp_path / "pen.toml").write_text(EXAMPLE_TOML)
    apply_key_changes(path, [KeyChange(key=("floor",), before=Pen.load(path).floor.model_dump(mode="json"))])
    text = path.read_text()
    assert all(line[line.index("# ") :] in text for line in EXAMPLE_TOML.splitlines() if "# " in line)
    with pytest.raises(InputError, match=r"names\.4 has been changed"):
        apply_key_changes(path, [KeyChange(key=("names", "4"), before="DK 1", after="DK 2")])
    assert path.read_text() == text
    assert Pen.load(path).floor is None


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_edit_through_symlink_preserves_permissions_and_credentials(tmp_path):
    (target := tmp_path / "real.toml").write_text('[notify]\nurls = ["json://user:secret@127.0.0.1/"]\n')
    target.chmod(0o600)
    (tmp_path / "pen.toml").symlink_to(target)
    apply_key_changes(tmp_path / "pen.toml", [KeyChange(key=("names", "1"), after="A")])
    assert target.stat().st_mode & 0o777 == 0o600
    assert Pen.load(target).names == {1: "A"}
    assert "secret" in target.read_text()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_rewriting_pen_file_preserves_non_ascii_text(tmp_path, encoding):
    (path := tmp_path / "pen.toml").write_bytes('name = "Søer"\r\n'.encode(encoding))
    write_pen(Pen.load(path), path)
    assert Pen.load(path).name == "Søer"
