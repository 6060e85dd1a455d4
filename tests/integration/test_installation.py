"""The package as a user installs it: import cost, the wheel, offline operation and the optional extras."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import supervision as sv

import pigbridge

REPOSITORY_ROOT = Path(__file__).parents[2]
BLOCK_NETWORK_CODE = """
import sys
def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        open("network-attempts", "a").write(repr(arguments))
        raise OSError("no network")
sys.addaudithook(block_network)
"""


def run_offline_python(code, directory, **environment):
    """Run `code` with no network, an empty home directory and no CI variables, and return its stdout and stderr."""
    (directory / "home").mkdir(exist_ok=True)
    inherited_variables = {
        name: value
        for name, value in os.environ.items()
        if name in ("PATH", "SYSTEMROOT") or name.startswith("OPENBLAS")
    }
    environment = inherited_variables | {"HOME": str(directory / "home"), "TMPDIR": str(directory)} | environment
    process = subprocess.run(
        [sys.executable, "-c", BLOCK_NETWORK_CODE + code],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert not (directory / "network-attempts").exists()
    return process.stdout + process.stderr


def test_import_loads_no_large_dependency(tmp_path):
    code = "import pigbridge, pigbridge_cli.main; print({'numpy', 'torch', 'cv2', 'pandas'} & set(sys.modules))"
    assert run_offline_python(code, tmp_path) == "set()\n"


def test_wheel_runs_offline_silently_and_without_torch(video_path, tmp_path):
    source = shutil.copytree(
        REPOSITORY_ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "pigbridge-*")
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, source],
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert sum(item.file_size for item in wheel.infolist() if item.filename.endswith(".onnx")) < 10_000_000
    code = f"""
import pigbridge, pigbridge_cli.main
row_count = len(pigbridge.run({str(video_path)!r}, 'out', device='cpu', render=True).pigs)
print(row_count, 'torch' in sys.modules, all('site' in m.__file__.split('/') for m in (pigbridge, pigbridge_cli)))
"""
    assert run_offline_python(code, tmp_path, PYTHONPATH=str(tmp_path / "site")) == "4 False True\n"
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file() and "matplotlib" not in path.parts]


@pytest.fixture(scope="module")
def yolo_weights(tmp_path_factory):
    """An untrained two-class detector, with a bias that makes it detect the second class everywhere."""
    import torch

    from pigbridge.vision.yolo import import_ultralytics

    import_ultralytics()
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    network = DetectionModel("yolov8n.yaml", nc=2, verbose=False)
    network.names = {0: "person", 1: "pig"}
    network.model[-1].cv3[2][-1].bias.data[1] = 2.0
    path = tmp_path_factory.mktemp("yolo") / "farm.pt"
    torch.save({"model": network, "train_args": {"task": "detect"}}, path)
    return path


def test_yolo_detector_requires_pig_class_and_runs_offline(yolo_weights, tmp_path):
    with pytest.raises(pigbridge.InputError, match=r"person, pig.*--pig-class"):
        pigbridge.Bridge(detector=yolo_weights)
    code = f"""
import numpy, pigbridge
image = numpy.random.default_rng(0).integers(0, 255, (96, 128, 3), 'uint8')
for name in ('pig', 'person'):
    pigs = pigbridge.Bridge(detector={str(yolo_weights)!r}, pig_class=name).update(image, 0)
    print(len(pigs) > 0, len(pigs.mask) == len(set(pigs.tracker_id)))
"""
    assert run_offline_python(code, tmp_path).splitlines()[-2:] == ["True True", "False True"]


def test_yolo_student_trains_offline_and_works_as_detector(coco_labels_path, video_path, tmp_path):
    code = f"""
from pathlib import Path
from pigbridge_cli.main import main
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.weak import student
from pigbridge.training.weak.student import StudentRecipe, train_student
assert student._MIN_REAL_IMAGES > 6
student._MIN_REAL_IMAGES = 6
labels = {str(coco_labels_path)!r}
recipe = StudentRecipe(steps=4, size_px=96, device='cpu')
train_student(read_dataset(Path(labels)), Path('first.pt'), recipe, backgrounds=[])
arguments = ['train', labels, '-o', 'student.pt', '--preset', 'yolo', '--model', 'first.pt', '--steps', '1']
main(arguments, standalone_mode=False)
main(['run', {str(video_path)!r}, '-o', 'out', '--detector', 'student.pt', '--rate', '1'], standalone_mode=False)
"""
    assert "run --detector" in run_offline_python(code, tmp_path)
    assert (tmp_path / "out/pigs.csv").exists()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_weights_that_execute_code_are_rejected(tmp_path):
    import torch

    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    torch.save({"model": CreatesFileWhenUnpickled()}, tmp_path / "unsafe.pt")
    with pytest.raises(pigbridge.InputError, match="safely"):
        pigbridge.Bridge(detector=tmp_path / "unsafe.pt")
    assert not (tmp_path / "executed").exists()


def test_sam_masks_keep_row_order(rendered_frames):
    try:
        bridge = pigbridge.Bridge(segmenter="sam2")
    except pigbridge.InputError as error:
        pytest.skip(f"needs SAM 2.1 from Hugging Face: {error}")
    _, image, truth = rendered_frames[0]
    truth = truth[[2, 0, 3, 1]]
    pigs = bridge.update(image, 0, sv.Detections(truth.xyxy, tracker_id=truth.tracker_id))
    assert pigs.tracker_id.tolist() == [3, 1, 4, 2]
    assert sv.mask_iou_batch(pigs.mask.to_dense(), truth.mask.to_dense()).diagonal().min() > 0.85
