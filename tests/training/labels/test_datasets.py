from pathlib import Path

import pytest

from pigbridge.training.fit.config import Recipe
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.weak.student import StudentRecipe


@pytest.mark.parametrize(("recipe", "expected_hash"), [(Recipe(), "7d7c19a5"), (StudentRecipe(), "d22e9ddc")])
def test_checkpoint_name_is_stable_across_versions(recipe, expected_hash):
    # The name hashes the recipe's repr. If it changes, a run that was interrupted before an upgrade cannot resume.
    dataset = Dataset([DatasetItem("a.jpg", b"", (100, 50), [{"category": "pig", "bbox": [20, 10, 40, 30]}])])
    assert dataset.get_checkpoint_path(Path("farm.onnx"), recipe) == Path(f"farm.{expected_hash}.checkpoint")
