"""Storage of one camera's observations, in pixels and source time, as a directory of Parquet chunks."""
