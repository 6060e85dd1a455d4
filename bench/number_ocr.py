"""Painted-number OCR on real images: crops of bent pigs, which were used for model selection, and unmarked pigs."""

import cv2
import numpy as np
import pandas as pd
from common import print_table, require_data
from scipy.special import logsumexp

import pigbridge
from pigbridge.observe.frame_processor import NetworkPredictor
from pigbridge.video.frame import Frame
from pigbridge.vision.model import EncodedFrame
from pigbridge.vision.number_ocr import ROTATION_COUNT

MIN_CONFIDENT_LOG_ODDS = 4.0
CANVAS_SIZE_PX = 384
INFERENCE_SCALE = 0.5


def compute_number_log_odds(model, image):
    """Return the log odds of the numbers 1 to 99, marginalised over rotation, for each pig by descending area."""
    frame = Frame.from_image(image)
    encoded = model.encode_frame(frame, INFERENCE_SCALE)
    boxes = encoded.detect_pigs(0.4).xyxy
    if not len(boxes):
        return np.zeros((0, 99))
    masks = encoded.predict_masks(boxes)
    log_odds = NetworkPredictor(encoded, EncodedFrame.predict_masks, has_external_masks=False).read_numbers(masks)
    marginal_log_odds = logsumexp(log_odds[:, :ROTATION_COUNT, 1:], axis=1) - np.log(ROTATION_COUNT)
    return marginal_log_odds[np.argsort(-masks.compute_areas_and_centers()[0])]


def main():
    model, directory, rows = pigbridge.Model(), require_data("numbered-piglets"), []
    for crop in pd.read_csv(directory / "crops.csv").query("straight == 0 and number != 5").itertuples():
        image = cv2.imread(str(directory / "crops" / crop.file))
        centring = np.column_stack([np.eye(2), (CANVAS_SIZE_PX - np.array(image.shape[1::-1])) // 2])
        image = cv2.warpAffine(image, centring, (CANVAS_SIZE_PX, CANVAS_SIZE_PX))
        for log_odds in compute_number_log_odds(model, image)[:1]:
            accepted = {6, 9} if crop.number in (6, 9) else {crop.number}
            rows.append(
                (
                    log_odds.max() > MIN_CONFIDENT_LOG_ODDS,
                    log_odds.argmax() + 1 in accepted,
                    log_odds[:10].argmax() + 1 in accepted,
                )
            )
    confident, correct, correct_of_ten = 100 * np.array(rows).T
    metrics = {
        "crops": len(rows),
        "correct_pct": correct.mean(),
        "correct_of_1_to_10_pct": correct_of_ten.mean(),
        "confident_pct": confident.mean(),
        "correct_if_confident_pct": correct[confident > 0].mean(),
    }
    print_table("Bent pigs, without the mirrored 5 and with 6 and 9 as one class", [metrics], 1)
    paths = sorted(require_data("unmarked-pen/frames").glob("*.jpg"))[::4]
    log_odds = np.vstack([compute_number_log_odds(model, cv2.imread(str(path))) for path in paths])
    confident_pct = 100 * (log_odds.max(axis=1) > MIN_CONFIDENT_LOG_ODDS).mean()
    print_table("Unmarked pigs", [{"pigs": len(log_odds), "confident_pct": confident_pct}], 1)


if __name__ == "__main__":
    main()
