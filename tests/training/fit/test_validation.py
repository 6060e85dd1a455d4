import pytest

from pigbridge.training.fit.validation import ModelComparison


@pytest.mark.parametrize(
    ("box_ap", "mask_ap", "model_labeled_metrics", "is_worse"),
    [
        (70, 80, (), False),
        (90, 79.5, (), True),
        (69.5, 90, ("mask_ap",), True),
        (75, 79.5, ("mask_ap",), False),
        (75, 78.5, ("mask_ap",), True),
    ],
)
def test_model_is_worse_if_box_ap_or_mask_ap_drops(box_ap, mask_ap, model_labeled_metrics, is_worse):
    before, after = {"box_ap": 70, "mask_ap": 80}, {"box_ap": box_ap, "mask_ap": mask_ap}
    assert ModelComparison(4, before, after, model_labeled_metrics).is_worse == is_worse
