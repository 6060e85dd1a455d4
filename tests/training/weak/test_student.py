import pytest

from pigbridge.training.weak import student
from pigbridge.training.weak.student import StudentRecipe, train_student
from tests.helpers.training_data import build_leaf_dataset


def test_student_training_resumes_after_interruption(ground_truth, tmp_path):
    recipe, fractions = StudentRecipe(steps=4, size_px=64, device="cpu"), []

    def interrupt_once(fraction):
        fractions.append(fraction)
        if len(fractions) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_student(ground_truth, tmp_path / "student.pt", recipe, on_progress=interrupt_once)
    train_student(ground_truth, tmp_path / "student.pt", recipe, on_progress=interrupt_once)
    assert fractions == [0, 0.25, 0.5, 0.5, 0.75]
    assert [path.name for path in tmp_path.iterdir()] == ["student.pt"]


def test_small_dataset_is_repeated_to_keep_ratio_of_real_images(monkeypatch):
    monkeypatch.setattr(student, "_MIN_REAL_IMAGES", 4)
    dataset = build_leaf_dataset()
    items = student.add_augmented_images(dataset, [], seed=0).items
    assert (len(items), items.count(dataset.items[0]), len({item.source for item in items})) == (16, 4, 13)
    assert {item.size for item in items} == {(160, 120)}
