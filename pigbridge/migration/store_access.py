"""Opening of a store. The migration is imported only when it is needed, since `status` must start quickly."""

from pathlib import Path

from pigbridge.store.documents import Documents
from pigbridge.store.repository import STORE_FORMAT, Store


def open_store(output_directory: Path) -> Store:
    """Open a store for a command that writes, after migrating an older format or restoring a corrupt database.

    Args:
        output_directory: The output directory. If it has no store, none is created.

    Returns:
        The store. Use `Store.require_exists` if it must exist.

    Raises:
        StoreError: The store has a newer format, is not writable, is corrupt beyond repair, or needs migration while
            an older version is writing to it.
    """
    store = Store(output_directory)
    if needs_migration(store):
        from pigbridge.migration.upgrade import migrate_on_disk

        migrate_on_disk(Store(output_directory))
    if store.exists:
        with store.lock_for_writing():
            store.database.restore_if_corrupt()
            store.write_format_marker()
    return store


def open_store_for_query(output_directory: Path) -> Store:
    """Open a store without writing to it or waiting for its locks. An older format is migrated in memory.

    Args:
        output_directory: A directory that contains a store.

    Returns:
        A store whose database is a private copy in memory, and so is unaffected by later commits.

    Raises:
        StoreError: The directory contains no store, or the store has a newer format or cannot be read.
    """
    store = Store(output_directory).require_exists()
    if needs_migration(store):
        from pigbridge.migration.upgrade import migrate_in_memory

        return migrate_in_memory(store)
    return store.with_documents(Documents(store.database.copy_to_memory()))


def migrate_farm_state(store: Store) -> None:
    """Import the deliveries and job outcomes of a farm's state directory, which has no format marker.

    Args:
        store: The store in that directory. Nothing is done unless it has files of format 2.

    Raises:
        StoreError: The directory cannot be read or written.
    """
    if any((store.path / name).exists() for name in ("register", "cache")):
        from pigbridge.migration.upgrade import migrate_farm_files

        migrate_farm_files(store)


def needs_migration(store: Store) -> bool:
    """Check whether a store has an older format, or an interrupted migration.

    Args:
        store: Any store, which need not exist.

    Returns:
        Whether `open_store` would migrate it. A migration deletes `sources/` last, so that marks an unfinished one.
    """
    return store.exists and (store.format_version < STORE_FORMAT or (store.path / "sources").exists())
