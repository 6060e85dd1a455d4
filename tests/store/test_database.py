"""Transactions, changesets, and recovery from a crash or from corruption."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.errors import CorruptFileError
from pigbridge.store.database import DATABASE_FILE, SNAPSHOT_FILE, Database
from pigbridge.store.documents import Changeset, Documents, Table
from tests.helpers.output_files import read_directory

writes = st.lists(st.tuples(st.sampled_from(["a", "b", "c'; --"]), st.none() | st.binary(max_size=4)), max_size=8)
LARGE_CONTENT = bytes(range(256)) * 400


@pytest.fixture
def documents(tmp_path):
    """A database whose snapshot has an older version of its one document. Its path needs escaping in a URI."""
    documents = Documents(Database(tmp_path / "pen #3?%41" / DATABASE_FILE))
    documents.write(Table.STATE, "key", b"old")
    documents.database.save_snapshot()
    documents.write(Table.STATE, "key", LARGE_CONTENT)
    return documents


@given(writes, writes)
def test_changeset_behaves_as_dict_and_writes_only_on_commit(committed_writes, pending_writes):
    documents = Documents(Database(None))
    changeset = Changeset(documents.database)
    for target, target_writes in ((documents, committed_writes), (changeset, pending_writes)):
        for key, content in target_writes:
            target.write(Table.STATE, key, content)
    committed, expected = (
        {key: content for key, content in dict(all_writes).items() if content is not None}
        for all_writes in (committed_writes, committed_writes + pending_writes)
    )
    assert (changeset.read_all(Table.STATE), changeset.list_keys(Table.STATE)) == (expected, sorted(expected))
    assert documents.read_all(Table.STATE) == committed
    changeset.commit()
    assert documents.read_all(Table.STATE) == expected


def test_failed_transaction_writes_nothing(documents):
    with pytest.raises(KeyboardInterrupt), documents.database.transaction():
        documents.write(Table.STATE, "key", None)
        documents.write(Table.CACHE, "other", b"new")
        raise KeyboardInterrupt
    assert (documents.read(Table.STATE, "key"), documents.list_keys(Table.CACHE)) == (LARGE_CONTENT, [])


def test_reading_missing_database_creates_no_file(tmp_path):
    assert Documents(Database(tmp_path / DATABASE_FILE)).read(Table.STATE, "key") is None
    assert not list(tmp_path.iterdir())


def test_query_after_crash_sees_last_commit_and_changes_no_file(documents, tmp_path):
    with closing(sqlite3.connect(documents.database.path)) as connection:
        connection.execute("PRAGMA cache_size = 1")  # so that the uncommitted pages reach the file
        connection.execute("UPDATE state SET content = zeroblob(500000)")
        crashed_directory = shutil.copytree(documents.database.path.parent, tmp_path / "crashed")
    contents = read_directory(crashed_directory)
    copy = Database(crashed_directory / DATABASE_FILE).copy_to_memory()
    assert (Documents(copy).read(Table.STATE, "key"), copy.was_restored) == (LARGE_CONTENT, False)
    assert len(contents) == 3
    assert read_directory(crashed_directory) == contents


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: None,
        lambda content: b"",
        lambda content: bytes(len(content)),
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(bytes(range(256)), bytes(256), 1),
    ],
    ids=["deleted", "emptied", "zeroed", "truncated", "changed document"],
)
def test_corrupt_database_falls_back_to_snapshot(documents, corrupt_content):
    database, content = documents.database, corrupt_content(documents.database.path.read_bytes())
    database.path.unlink()
    if content is not None:
        database.path.write_bytes(content)
    assert Documents(database.copy_to_memory()).read(Table.STATE, "key") == b"old"
    database.restore_if_corrupt()
    assert (documents.read(Table.STATE, "key"), database.was_restored) == (b"old", True)


def test_corrupt_database_without_snapshot_is_kept_and_named(documents):
    database = documents.database
    database.path.with_name(SNAPSHOT_FILE).unlink()
    database.path.write_bytes(b"not a database")
    for open_database in (database.restore_if_corrupt, database.copy_to_memory):
        with pytest.raises(CorruptFileError, match=DATABASE_FILE):
            open_database()
    assert database.path.read_bytes() == b"not a database"
