"""The commands that create labelled datasets: `annotate` and `augment`."""

from pathlib import Path

import click

import pigbridge

from .options import PATH, backgrounds_option, exif_option, images_option, model_options, require_extra
from .output import open_progress_display

format_option = click.option(
    "--format",
    "label_format",
    type=click.Choice(["coco", "yolo"]),
    default="coco",
    show_default=True,
    help="The label format to write: COCO JSON, or Ultralytics' segmentation layout.",
)


@click.command()
@click.argument("images", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    metavar="LABELS.json",
    help="The new COCO file, or the new directory for --format yolo.",
)
@click.option(
    "--boxes",
    type=PATH,
    metavar="LABELS",
    help="Box labels to convert to masks, in any format that `train` reads. Default: the model detects the pigs.",
)
@click.option(
    "--method",
    type=click.Choice(["model", "box", "sam", "cam", "meta"]),
    default="model",
    show_default=True,
    help="How masks are computed. model: the pig model. box: the filled box. sam: SAM 2.1. cam: class activation maps. "
    "meta: a classifier over sam and cam. The last three require the sam extra.",
)
@click.option(
    "--depth",
    metavar="SOURCE",
    help="For cam and meta, resolve overlaps by depth: a directory of depth maps, or a depth model's hub name or "
    "directory.",
)
@click.option("--merge-parts", metavar="CLASS", help="Merge the parts that share an ID into one object of this class.")
@exif_option
@format_option
@model_options
def annotate(
    images: Path,
    output: Path,
    boxes: Path | None,
    method: str,
    depth: str | None,
    merge_parts: str | None,
    exif: str | None,
    label_format: str,
    model: Path | None,
    device: str,
) -> None:
    """Generate mask labels for IMAGES.

    IMAGES is a directory of images. The labels can be reviewed in CVAT or used by another trainer. Preview images are
    written beside the output, the least confident first. Requires the torch extra.
    """
    require_extra("Annotating", "torch" if method in ("model", "box") else "sam")
    from pigbridge.file_io import check_new_output_path
    from pigbridge.training.labels import formats, part_merging, writers
    from pigbridge.training.weak.annotate import annotate_boxes, annotate_masks, create_mask_generator

    check_new_output_path(output, "A set of labels")
    dataset = formats.read_dataset(boxes, images, exif=exif) if boxes else formats.read_images(images)
    if merge_parts:
        part_merging.require_part_ids(dataset)
    network, image_count = pigbridge.Model(model, device), len(dataset)
    with open_progress_display() as update_progress:
        if not boxes:
            dataset = annotate_boxes(
                dataset, network, lambda done: update_progress(("Finding pigs", done, image_count))
            )
        generate_masks = create_mask_generator(method, dataset, network, device, depth)
        dataset = annotate_masks(
            dataset, generate_masks, lambda done: update_progress(("Drawing masks", done, image_count))
        )
    dataset = part_merging.merge_parts_by_id(dataset, merge_parts) if merge_parts else dataset
    write_labels = writers.write_coco if label_format == "coco" else writers.write_yolo
    write_labels(dataset, output, f"Model-labelled by pigbridge ({method})")
    preview_directory = output.with_name(f"{output.stem}-previews")
    writers.write_previews(dataset, preview_directory)
    click.echo(
        f"Written to {output}: {sum(len(item.objects) for item in dataset.items)} masks. Check {preview_directory}."
    )


@click.command()
@click.argument("labels", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="DIRECTORY", help="A new directory for the dataset.")
@images_option
@backgrounds_option
@click.option(
    "--count",
    type=click.IntRange(1, 20_000),
    default=1000,
    show_default=True,
    help="The number of images to generate.",
)
@click.option(
    "--size",
    type=click.IntRange(64, 2048),
    default=640,
    show_default=True,
    help="The longer side of each generated image, in pixels.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The random seed.")
@exif_option
@format_option
def augment(
    labels: Path,
    output: Path,
    images: Path | None,
    backgrounds: Path | None,
    count: int,
    size: int,
    seed: int,
    exif: str | None,
    label_format: str,
) -> None:
    """Generate a dataset by copy-paste augmentation.

    Cuts out the objects in LABELS, each of which must have a mask, and pastes them into new labelled images for any
    trainer. Requires the torch extra.
    """
    require_extra("Augmenting")
    from pigbridge.file_io import check_new_output_path
    from pigbridge.training.labels import formats, writers
    from pigbridge.training.scenes.object_replacement import generate_augmented_dataset

    check_new_output_path(output, "A data set")
    dataset = formats.read_dataset(labels, images, exif=exif)
    background_images = formats.read_images(backgrounds) if backgrounds else ()
    with open_progress_display() as update_progress:
        augmented = generate_augmented_dataset(
            dataset, background_images, count, size, seed, lambda done: update_progress(("Pasting", done, count))
        )
    description = "Composed by pigbridge from cut-outs"
    if label_format == "coco":
        writers.write_coco_directory(augmented, output, description)
    else:
        writers.write_yolo(augmented, output, description)
    click.echo(
        f"Written to {output}: {count} images with {sum(len(item.objects) for item in augmented.items)} objects."
    )
