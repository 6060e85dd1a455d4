"""The weight curve on real overhead masks with scale weights, cross-validated with each pair of days as one fold.

The masks of one weighing are views of one animal, so the effects of position and pose are fitted without scale weights.
"""

import cv2
import numpy as np
import pandas as pd
from common import print_table, require_data

from pigbridge.calibration.ground_plane import compute_log_volume_slope
from pigbridge.measure.silhouette import measure_silhouette
from pigbridge.measure.size_estimation import SizeEstimator
from pigbridge.measure.size_perspective import SizePerspective, build_view_terms
from pigbridge.measure.view_selection import VIEW_DTYPE, find_snout_index
from pigbridge.measure.weight_curve import Z90, Weighing, fit_weight_curve
from pigbridge.observe.sampler import AppearanceBatch, build_appearance_rows
from pigbridge.vision.embedding import embed_crops, extract_aligned_crop
from pigbridge.vision.engines import DEFAULT_CPU_ALLOCATION
from pigbridge.vision.masks import CONTOUR_POINT_COUNT, Masks, resample_contour

VIEW_INTERVAL_S = 60


def load_view(path):
    """Return a mask file as a view, with its area in pixels and the image size."""
    image = cv2.imread(str(path))
    mask, size = (image.max(axis=2) > 127).astype(np.uint8), image.shape[1::-1]
    contour = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)[:, 0]
    contour, image_box = resample_contour(contour.astype(float), CONTOUR_POINT_COUNT), np.array([0, 0, *size], float)
    crop, angle = extract_aligned_crop(np.zeros_like(image), mask.astype(np.float32), image_box)
    batch = AppearanceBatch(*embed_crops(crop[None], DEFAULT_CPU_ALLOCATION), np.array([angle]), crop[None])
    appearance = build_appearance_rows(Masks(size, image_box[None], mask[None], np.ones((1, 2))), batch)
    silhouette = measure_silhouette(contour, find_snout_index(contour, appearance["heading"][0]))
    view = np.zeros(1, VIEW_DTYPE)
    view["features"], view["refinement_offset"] = silhouette.features, np.nan
    view["terms"] = build_view_terms(
        size, contour.mean(axis=0)[None], appearance, silhouette.pose_terms[None], is_refined=False
    )
    return view, silhouette.area, size


def load_weighings():
    """Return a table of weighings with their folds, the median features of each, and the prior slope."""
    directory = require_data("weighed-masks")
    sheet = pd.read_csv(directory / "weights.csv", parse_dates=["date"])
    views, areas_px, (size, *_) = zip(*(load_view(directory / name) for name in sheet["file"]), strict=True)
    views, by_weighing = np.concatenate(views), sheet.groupby(["date", "weighing"], as_index=False)
    views["tracklet_id"] = views["pig_id"] = by_weighing.ngroup() + 1
    views["time_s"] = VIEW_INTERVAL_S * np.arange(len(views))
    sizes = SizeEstimator.from_views(views, SizePerspective(is_floor_calibrated=False))
    features = pd.DataFrame(views["features"])
    table = by_weighing.agg(weight_kg=("weight_kg", "first"))
    table["fold"] = (table["date"].diff() > pd.Timedelta(days=3)).cumsum()
    features[0] = sizes.log_volumes
    return (
        table,
        features.groupby(views["pig_id"]).median().to_numpy(),
        compute_log_volume_slope(np.median(areas_px), size),
    )


def main():
    (table, features, slope), rows = load_weighings(), []
    true_kg = table["weight_kg"].to_numpy()
    for calibration in ("single pigs of the other days", "the mean of the other days", "the mean of the same days"):
        errors, in_interval = [], []
        for fold in table["fold"].unique():
            is_test = (table["fold"] == fold).to_numpy()
            is_train = is_test if "same" in calibration else ~is_test
            weighings = [Weighing(row[None], kg) for row, kg in zip(features[is_train], true_kg[is_train], strict=True)]
            if "mean" in calibration:
                weighings = [Weighing(features[is_train], true_kg[is_train].mean(), is_mean=True)]
            predicted_kg, log_error = fit_weight_curve(weighings, "px", slope).predict_weights(features[is_test])
            errors += list(np.abs(predicted_kg / true_kg[is_test] - 1))
            in_interval += list(np.abs(np.log(predicted_kg / true_kg[is_test])) < Z90 * log_error)
        metrics = {"error_pct": 100 * np.mean(errors), "in_90_interval_pct": 100 * np.mean(in_interval)}
        rows.append({"fitted to": calibration} | metrics)
    print_table(f"Real masks: {len(table)} weighings in {table['fold'].nunique()} folds", rows)


if __name__ == "__main__":
    main()
