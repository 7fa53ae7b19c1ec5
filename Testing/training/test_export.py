import numpy as np
import onnx
import pytest
import torch

from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY
from SpineLabelerLib.models.onnx_model import OnnxModel
from SpineLabelerLib.training.axial.train import build_axial_network
from SpineLabelerLib.training.config import TrainingSchedule
from SpineLabelerLib.training.export import export_onnx, load_onnx_weights
from SpineLabelerLib.training.networks import SmallUNet
from SpineLabelerLib.training.training_loop import train_network

IMAGES = np.random.default_rng(0).random((4, 1, 64, 64), np.float32)


@torch.no_grad()
def predict_with_pytorch(network):
    return network.eval()(torch.from_numpy(IMAGES))[0].numpy()


def test_quantized_export_preserves_predictions(tmp_path):
    def sample_batch(rng):
        return [{"image": image} for image in IMAGES]

    def compute_loss(outputs, batch):
        return (outputs[0] - 4 * batch["image"][..., ::4, ::4]).square().mean()

    torch.manual_seed(0)
    network, reloaded_network, path = SmallUNet(), SmallUNet(), tmp_path / "quantized.onnx"
    schedule = TrainingSchedule(step_count=40, max_learning_rate=1e-2)
    train_network(network, sample_batch, compute_loss, schedule, tmp_path / "checkpoint.pt", quantization_aware=True)
    export_onnx(network, path, sample_batch)
    load_onnx_weights(reloaded_network, path)
    expected = predict_with_pytorch(network)
    assert "QLinearConv" in {node.op_type for node in onnx.load(path).graph.node}
    assert np.abs(OnnxModel(path, 16)(IMAGES)[0] - expected).mean() < 0.05 * expected.std()
    assert predict_with_pytorch(reloaded_network) == pytest.approx(expected, abs=1e-3)


def test_float16_kernels_load_for_fine_tuning():
    """Model directories of version 0.1 store float16 kernels, as does the bundled axial network."""
    load_onnx_weights(network := build_axial_network(), BUNDLED_MODEL_DIRECTORY / "axial.onnx")
    assert predict_with_pytorch(network) == pytest.approx(
        OnnxModel(BUNDLED_MODEL_DIRECTORY / "axial.onnx", 16)(IMAGES)[0], abs=1e-3
    )
