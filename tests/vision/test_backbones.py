import torch

import pigbridge
from pigbridge.video.frame import Frame
from pigbridge.vision import onnx_io
from pigbridge.vision.backbones import DeformableConv2d
from pigbridge.vision.network import Network


def test_deformable_convolution_initially_equals_wrapped_convolution():
    convolution, x = torch.nn.Conv2d(4, 5, 3, 2, 1, bias=False), torch.randn(2, 4, 8, 10)
    assert torch.allclose(DeformableConv2d(convolution)(x), convolution(x), atol=1e-5)


def test_resnet_network_exports_and_runs(tmp_path, rendered_frames):
    onnx_io.save_network(Network("resnet50"), tmp_path / "resnet.onnx")
    encoded = pigbridge.Model(tmp_path / "resnet.onnx").encode_frame(Frame.from_image(rendered_frames[0][1]), 0.2)
    assert encoded.cells.shape == (6, 8, 12)
