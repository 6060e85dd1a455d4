"""The settings that a store saves."""

import pytest

from pigbridge import InputError, Pen
from pigbridge.pen.settings import Settings


def test_non_utf8_path_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"sti \?.* is not UTF-8"):
        Settings().with_updates(Pen(weights=tmp_path / "sti \udcf8" / "w.csv"))
