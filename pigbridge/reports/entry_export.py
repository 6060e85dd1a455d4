"""Exports the entries that were made in the browser as CSV."""

import pandas as pd

from pigbridge.pen.entries import load_entries
from pigbridge.pen.settings import Settings
from pigbridge.reports.csv_writer import encode_csv
from pigbridge.store.repository import Store

_HEADINGS = {"id": "entry_id", "kind": "event", "pig_label": "pig", "head_count": "count"}
_FIELDS = ["id", "time", "kind", "pig_label", "x_px", "y_px", "head_count", "weight_kg", "tag", "note"]


def encode_entries_csv(store: Store) -> bytes:
    """Encode a store's entries, in the order of entry and with the headings of the sheets."""
    table = pd.DataFrame(map(vars, load_entries(store)), columns=_FIELDS)
    table = table.astype({"x_px": "Int64", "y_px": "Int64", "head_count": "Int64", "weight_kg": float})
    return encode_csv(table.rename(columns=_HEADINGS), Settings.load(store).decimal_comma)
