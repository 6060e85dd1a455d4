"""Rewriting of the user's files."""

import os

import pytest

from pigbridge.file_io import rewrite_user_file

OTHER_ID = 65534


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root may change a file's owner")
def test_rewritten_file_keeps_owner_group_and_mode(tmp_path):
    path = tmp_path / "pen.toml"
    path.touch(0o640)
    os.chown(path, OTHER_ID, OTHER_ID)
    rewrite_user_file(path, b"pigs = 5")
    stat = path.stat()
    assert (path.read_bytes(), stat.st_uid, stat.st_gid, stat.st_mode & 0o777) == (
        b"pigs = 5",
        OTHER_ID,
        OTHER_ID,
        0o640,
    )


def test_file_is_rewritten_if_its_owner_cannot_be_kept(tmp_path, monkeypatch):
    def deny_permission(*_):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", deny_permission, raising=False)
    path = tmp_path / "pen.toml"
    path.touch()
    rewrite_user_file(path, b"pigs = 5")
    assert path.read_bytes() == b"pigs = 5"
