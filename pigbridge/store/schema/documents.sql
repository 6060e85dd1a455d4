-- Tables of `store.documents.Table`. `content` is JSON, or Parquet for `assignments`, and `checksum` is its CRC-32.
CREATE TABLE state (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
CREATE TABLE sources (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
CREATE TABLE videos (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
CREATE TABLE identity_days (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
CREATE TABLE assignments (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
CREATE TABLE archived_days (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
CREATE TABLE cache (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
