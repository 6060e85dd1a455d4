from pathlib import Path

import pigbridge
from pigbridge.vision import onnx_io


def test_format_1_model_runs_and_loads_for_training(rendered_frames):
    path = Path(__file__).parents[1] / "formats" / "format-1.onnx"
    assert len(pigbridge.detect(rendered_frames[0][1], model=path)) == 4
    assert onnx_io.load_network(path).edge_head.change.weight.any()
