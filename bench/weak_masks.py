"""The second paper's masks from boxes, against the ground-truth masks of seedlings (real images).

python bench/weak_masks.py --keep DIRECTORY

A whole plant is the merged leaves of one image. These images have no depth, so overlapping activation maps are split
by the nearest box. Every method sees only boxes, except that the meta-model trains on the ground-truth masks of 50
images. Mask quality is scored on the other 130. Generated masks are cached in DIRECTORY, so the command can be stopped
and resumed.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from common import print_table, require_data
from paper_utils import LEVEL_TRANSFORMS, load_leaves
from pycocotools import mask as coco_mask

from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.weak import annotate
from pigbridge.training.weak.metamodel import MAX_TRAINING_IMAGES

MASK_SOURCES = ("box", "cam", "sam", "meta")


def select_metamodel_examples(dataset):
    return [dataset.items[index] for index in np.random.default_rng(0).permutation(len(dataset))[:MAX_TRAINING_IMAGES]]


def load_or_generate_masks(cache_directory, level, source):
    path, truth = cache_directory / f"{level}-{source}.json", LEVEL_TRANSFORMS[level](load_leaves()[0])
    if not path.exists():
        generated = annotate.annotate_masks(truth.drop_masks(), create_generator(cache_directory, level, source, truth))
        path.write_text(json.dumps(Dataset(sorted(generated.items, key=lambda item: item.name)).to_coco()))
    return read_dataset(path, require_data("leaves/train"))


def create_generator(cache_directory, level, source, truth):
    """Create the mask generator of one source. The meta-model reuses the cached SAM masks."""
    if source != "meta":
        return annotate.create_mask_generator(source, truth.drop_masks(), None)
    from pigbridge.training.weak.cam import CamSegmenter
    from pigbridge.training.weak.metamodel import MetaModel

    sam_masks = {
        item.name: [annotation["segmentation"] for annotation in item.objects]
        for item in load_or_generate_masks(cache_directory, level, "sam").items
    }

    def decode_sam_masks(prompts):
        return coco_mask.decode(sam_masks[prompts.name]).transpose(2, 0, 1) > 0, None

    return MetaModel(select_metamodel_examples(truth), decode_sam_masks, CamSegmenter(truth.drop_masks()))


def compute_mean_iou(cache_directory, level, source):
    truth = LEVEL_TRANSFORMS[level](load_leaves()[0])
    training_names = {item.name for item in select_metamodel_examples(truth)}
    generated = load_or_generate_masks(cache_directory, level, source)
    return np.mean(
        [
            coco_mask.iou([predicted["segmentation"]], [expected["segmentation"]], [0]).item()
            for generated_item, true_item in zip(generated.items, truth.items, strict=True)
            for predicted, expected in zip(generated_item.objects, true_item.objects, strict=True)
            if generated_item.name not in training_names
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, required=True)
    cache_directory = parser.parse_args().keep
    cache_directory.mkdir(parents=True, exist_ok=True)
    rows = [
        {"masks": source} | {level: compute_mean_iou(cache_directory, level, source) for level in LEVEL_TRANSFORMS}
        for source in MASK_SOURCES
    ]
    print_table("Mean IoU with the ground-truth masks", rows, 3)


if __name__ == "__main__":
    main()
