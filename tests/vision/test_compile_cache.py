import numpy as np
import pytest

from pigbridge.vision import compile_cache
from pigbridge.vision.compile_cache import import_openvino
from pigbridge.vision.embedding import EMBEDDING_MODEL_PATH
from pigbridge.vision.engines import DEFAULT_CPU_ALLOCATION, create_runner
from pigbridge.vision.number_ocr import OCR_MODEL_PATH


def compile_and_run(path=EMBEDDING_MODEL_PATH, batch_size=1):
    """Return the model's first output for a fixed random input."""
    input_shape = import_openvino().Core().read_model(path).input().partial_shape
    sample_shape = [dimension.get_length() for dimension in list(input_shape)[1:]]
    samples = np.random.default_rng(0).uniform(0, 255, (1, *sample_shape)).astype(np.float32)
    return create_runner(path, DEFAULT_CPU_ALLOCATION, batch_size).run_inference(samples)[0].tolist()


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PIGBRIDGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_cache_hit_gives_same_output_without_compiling(cache_directory, monkeypatch):
    expected = compile_and_run(), compile_and_run(OCR_MODEL_PATH)
    monkeypatch.setattr(import_openvino().Core, "compile_model", None)
    assert (compile_and_run(), compile_and_run(OCR_MODEL_PATH)) == expected


@pytest.mark.parametrize(
    "corrupt",
    [lambda blob: blob[: len(blob) // 2], lambda blob: blob[:50_000] + bytes(50_000) + blob[100_000:]],
    ids=["truncated", "zeroed"],
)
def test_corrupt_entry_is_recompiled(cache_directory, corrupt):
    expected = compile_and_run()
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(corrupt_blob := corrupt(entry.read_bytes()))
    assert compile_and_run() == expected
    assert entry.read_bytes() != corrupt_blob


def test_unwritable_cache_does_not_change_output(cache_directory, monkeypatch):
    cache_directory.write_text("not a directory")
    output = compile_and_run()
    monkeypatch.setenv("PIGBRIDGE_CACHE", "")
    assert compile_and_run() == output


def test_eviction_keeps_recently_used_entries_and_unrelated_files(cache_directory, monkeypatch):
    monkeypatch.setattr(compile_cache, "_MAX_CACHE_FILES", 2)
    compile_and_run()
    (first_entry,) = cache_directory.iterdir()
    (cache_directory / "notes.txt").touch()
    for batch_size in (2, 1, 3):
        compile_and_run(batch_size=batch_size)
    assert len(list(cache_directory.iterdir())) == 3
    assert first_entry.exists()
    assert (cache_directory / "notes.txt").exists()
