-- The current entries of `pen.entries`. IDs are never reused, since edits and diagnostics refer to them.
CREATE TABLE entries (
    kind TEXT NOT NULL, time TEXT NOT NULL, pig_label TEXT NOT NULL, x_px REAL, y_px REAL, head_count INTEGER,
    weight_kg REAL, note TEXT NOT NULL, tag TEXT NOT NULL, pen_file_tag TEXT NOT NULL,
    id INTEGER PRIMARY KEY AUTOINCREMENT
);
-- Rows that version 0.2.0 appended to a sheet. They were imported as entries, and are ignored in the sheet.
CREATE TABLE imported_rows AS SELECT * FROM entries;
-- `pen.edit_log.Edit`. The last three columns are JSON.
CREATE TABLE edits (
    id INTEGER PRIMARY KEY, revision INTEGER NOT NULL UNIQUE, state TEXT NOT NULL, saved_at_s REAL NOT NULL,
    title TEXT NOT NULL, idempotency_key TEXT NOT NULL, form_version INTEGER, reassigns_pigs INTEGER NOT NULL,
    entry_changes TEXT NOT NULL, key_changes TEXT NOT NULL, effects TEXT NOT NULL
);
