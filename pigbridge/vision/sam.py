"""SAM 2.1 as the segmenter: more accurate masks than the bundled model's, at hundreds of times the cost."""

import cv2
import numpy as np

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.errors import MissingExtraError
from pigbridge.vision.hub import load_pretrained
from pigbridge.vision.masks import Masks, compute_cell_centers
from pigbridge.vision.model import EncodedFrame

SAM2_HUB_NAME = "facebook/sam2.1-hiera-tiny"
_MASK_CELLS = 96


class SamSegmenter:
    """Box-prompted segmentation with a SAM 2 model."""

    def __init__(self, source: str = SAM2_HUB_NAME, device: str = "auto") -> None:
        """Load the model.

        Args:
            source: A local directory, or a Hugging Face model name. That is downloaded once, and then used offline.
            device: A torch device name, or "auto".

        Raises:
            MissingExtraError: If the `sam` extra is not installed.
            InputError: If the model cannot be loaded, or the device is unavailable.
        """
        try:
            import torch
            from transformers import Sam2Model

            from pigbridge.vision.devices import resolve_torch_device
        except ImportError as error:
            raise MissingExtraError("SAM", "sam") from error
        self.name, self._torch = source, torch
        self._device = resolve_torch_device(device)
        self._model = load_pretrained(Sam2Model, source).to(self._device).eval()

    def __call__(self, encoded: EncodedFrame, boxes: Boxes) -> Masks:
        """Segment boxes, as a `Segmenter`.

        Args:
            encoded: The frame.
            boxes: Prompts in the frame's pixels, shape (N, 4).

        Returns:
            SAM's masks, with the attributes that the pig model predicts for the same boxes.
        """
        masks = encoded.predict_masks(boxes)
        if not len(masks):
            return masks
        torch = self._torch
        logit_maps = torch.from_numpy(self.predict_logits(encoded.frame.get_image(), boxes)[0])
        x, y = compute_cell_centers(masks.regions / np.tile(masks.frame_size, 2) * 2 - 1, _MASK_CELLS)
        grid = torch.tensor(np.stack(np.broadcast_arrays(x[:, None, :], y[:, :, None]), axis=-1)).float()
        crops = torch.nn.functional.grid_sample(logit_maps[:, None], grid, padding_mode="border", align_corners=False)
        return Masks(masks.frame_size, masks.regions, crops[:, 0].numpy(), masks.attributes)

    def predict_logits(self, image: Image, boxes: Boxes) -> tuple[Array, Array]:
        """Run SAM.

        Args:
            image: BGR image.
            boxes: Prompts in the image's pixels, shape (N, 4), with N at least 1.

        Returns:
            For each box, a square map of logits that covers the entire image, and SAM's predicted IoU.
        """
        from pigbridge.vision.devices import create_autocast, to_imagenet_tensor

        torch, side_px = self._torch, self._model.config.prompt_encoder_config.image_size
        prompts = torch.tensor(boxes / np.tile(image.shape[1::-1], 2) * side_px)[None]
        with torch.inference_mode(), create_autocast(self._device):
            output = self._model(
                pixel_values=to_imagenet_tensor(image, side_px).to(self._device),
                input_boxes=prompts.float().to(self._device),
                multimask_output=False,
            )
        return output.pred_masks[0, :, 0].float().cpu().numpy(), output.iou_scores[0, :, 0].float().cpu().numpy()

    def predict_masks(self, image: Image, boxes: Boxes) -> tuple[Array, Array]:
        """Segment boxes at the image's resolution.

        Args:
            image: BGR image.
            boxes: Prompts in the image's pixels, shape (N, 4).

        Returns:
            Boolean masks, shape (N, height, width), and SAM's predicted IoU of each.
        """
        if not len(boxes):
            return np.zeros((0, *image.shape[:2]), bool), np.zeros(0)
        logit_maps, scores = self.predict_logits(image, boxes)
        return np.stack([cv2.resize(logits, image.shape[1::-1]) > 0 for logits in logit_maps]), scores
