"""Compiles networks for OpenVINO, and caches them in the directory PIGBRIDGE_CACHE, if that is set."""

import functools
import hashlib
import importlib
import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from pigbridge.errors import StoreError
from pigbridge.file_io import write_atomic

logger = logging.getLogger(__name__)

_MAX_CACHE_FILES = 24
"""The largest file of the bundled model is 13 MB."""
_GRAPH_TRANSFORM_MODULES = ("graphs.py", "quantization.py")
"""Their source code is part of the cache key."""
_DIGEST_BYTES = hashlib.sha256().digest_size
_IMPORT_LOCK = threading.Lock()
_CPU_PROPERTIES = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES", "INFERENCE_PRECISION_HINT")


def import_openvino() -> ModuleType:
    """Import OpenVINO with its telemetry package hidden. Otherwise the import contacts an analytics host."""
    with _IMPORT_LOCK:
        should_hide = "openvino_telemetry" not in sys.modules
        if should_hide:
            sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        try:
            return importlib.import_module("openvino")
        finally:
            if should_hide:
                del sys.modules["openvino_telemetry"]


@functools.cache
def get_openvino_core() -> Any:
    """Return the process-wide `openvino.Core`."""
    return import_openvino().Core()


def compile_with_cache(build_model: Callable[[], Any], config: dict[str, Any], model_key: tuple[object, ...]) -> Any:
    """Compile a model for the CPU, or load it from the cache. Cache errors are ignored.

    Args:
        build_model: Returns the `openvino.Model`. It is not called on a cache hit.
        config: OpenVINO compilation properties.
        model_key: Its `repr` must identify the model that `build_model` returns.

    Returns:
        An `openvino.CompiledModel`.
    """
    core = get_openvino_core()
    if not (cache_directory := os.environ.get("PIGBRIDGE_CACHE")):
        return core.compile_model(build_model(), "CPU", config)
    platform_key = [
        core.get_versions("CPU")["CPU"].build_number,
        *(core.get_property("CPU", name) for name in _CPU_PROPERTIES),
    ]
    code_key = [Path(__file__).with_name(name).read_bytes() for name in _GRAPH_TRANSFORM_MODULES]
    cache_key = repr((model_key, config, platform_key, code_key))
    path = Path(cache_directory, f"{hashlib.sha256(cache_key.encode()).hexdigest()[:32]}.network")
    with suppress(OSError, RuntimeError), path.open("rb") as file:
        digest, blob = file.read(_DIGEST_BYTES), file.read()
        if hashlib.sha256(blob).digest() == digest:  # OpenVINO does not detect corrupt weights
            logger.debug("Loading a compiled network from %s", path)
            path.touch()
            return core.import_model(io.BytesIO(blob), "CPU", config)
    logger.debug("No usable cache entry at %s; compiling with %s", path, config)
    compiled_model = core.compile_model(build_model(), "CPU", config)
    with suppress(OSError, StoreError):
        _write_cache_entry(path, compiled_model.export_model().getvalue())
    return compiled_model


def _write_cache_entry(path: Path, blob: bytes) -> None:
    """Write the blob after its checksum, and evict the least recently used entries."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomic(path, hashlib.sha256(blob).digest() + blob)
    for evicted in sorted(path.parent.glob("*.network"), key=lambda file: file.stat().st_mtime)[:-_MAX_CACHE_FILES]:
        evicted.unlink()
