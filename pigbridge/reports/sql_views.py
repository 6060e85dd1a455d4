"""Keeps the database's public views equal to the result tables (see docs/database.md).

The schema is generated, since the zone columns vary by pen. Each view reads a table whose name ends in `_rows`.
"""

import hashlib

import pandas as pd
from pydantic import RootModel

from pigbridge.reports.results import Results
from pigbridge.store.database import Database
from pigbridge.store.documents import Documents, Table

_CACHE_KEY = "sql_views"
_SQL_TYPE_BY_KIND = {"i": "INTEGER", "f": "REAL"}


class _Digests(RootModel[dict[str, dict[str, str]]]):
    """By view name: the hash of each date's stored rows, and under the empty key its schema."""


def update_views(documents: Documents, results: Results) -> None:
    """Rewrite the rows of the dates that have changed.

    Args:
        documents: The store's documents. The caller must have begun a transaction.
        results: The tables to publish.
    """
    stored = documents.read_model(Table.CACHE, _CACHE_KEY, _Digests)
    tables = {"pig_days": results.daily, "pen_days": results.pen, "hours": results.hourly, "alerts": results.episodes}
    digests = {
        view: _update_view(documents.database, view, table, stored.root.get(view, {}) if stored else {})
        for view, table in tables.items()
    }
    documents.write_model(Table.CACHE, _CACHE_KEY, _Digests(digests))


def _update_view(database: Database, view: str, table: pd.DataFrame, stored_digests: dict[str, str]) -> dict[str, str]:
    """Update one view, whose first column is a date, and return its new digests."""
    table = table.set_axis(_quote_columns(list(table)), axis="columns")
    selection, date_column = ", ".join(f"stored.{name}" for name in table), table.columns[0]
    source = f"{view}_rows AS stored"
    if view == "hours":  # Names are joined, so that naming a pig does not rewrite every hour of its life.
        table, selection = table.drop(columns='"name"'), selection.replace('stored."name"', "day.name AS name", 1)
        source += " LEFT JOIN pig_days_rows AS day USING (date, pig_id)"
    definitions = ", ".join(f"{name} {_SQL_TYPE_BY_KIND.get(table[name].dtype.kind, 'TEXT')}" for name in table)
    statements = [
        f"DROP VIEW IF EXISTS {view}",
        f"DROP TABLE IF EXISTS {view}_rows",
        f"CREATE TABLE {view}_rows ({definitions})",
        f"CREATE INDEX {view}_by_date ON {view}_rows ({date_column})",
        f"CREATE VIEW {view} AS SELECT {selection} FROM {source} ORDER BY stored.{date_column}, stored.rowid",
    ]
    schema = ";".join(statements)
    if stored_digests.get("") != schema:
        stored_digests = {}
        for statement in statements:
            database.execute(statement)
    row_hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
    rows_by_date = {str(day): rows for day, rows in table.groupby(date_column).indices.items()}
    digests = {day: hashlib.sha256(row_hashes[rows]).hexdigest()[:16] for day, rows in rows_by_date.items()}
    outdated_dates = [[day] for day, digest in stored_digests.items() if day and digests.get(day) != digest]
    database.execute(f"DELETE FROM {view}_rows WHERE {date_column} = ?", outdated_dates)
    new_rows = [row for day, rows in rows_by_date.items() if digests[day] != stored_digests.get(day) for row in rows]
    if new_rows:
        values = zip(*(_list_sql_values(column) for _, column in table.iloc[new_rows].items()), strict=True)
        database.execute(f"INSERT INTO {view}_rows VALUES ({', '.join('?' * len(table.columns))})", values)
    return digests | {"": schema}


def _quote_columns(names: list[str]) -> list[str]:
    """Quote column names, which contain the user's zone names. SQL ignores case, so a duplicate gets a suffix."""
    quoted: dict[str, str] = {}
    for name in names:
        identifier = name.replace('"', '""').replace("\0", "")
        while identifier.lower() in quoted:
            identifier += "_"
        quoted[identifier.lower()] = f'"{identifier}"'
    return list(quoted.values())


def _list_sql_values(column: pd.Series) -> list[object]:
    """Convert dates to ISO text, and missing values to None."""
    values = column if column.dtype.kind in _SQL_TYPE_BY_KIND else column.astype("str")
    return values.to_numpy(object, na_value=None).tolist()
