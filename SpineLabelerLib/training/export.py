"""Export a trained network to ONNX, verified against PyTorch, and load an export for fine-tuning."""

import io
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper

from SpineLabelerLib.training.networks import ExportableNetwork
from SpineLabelerLib.training.quantization import dequantize_kernels, quantize_model
from SpineLabelerLib.training.training_loop import BatchSampler

OPSET_VERSION, IR_VERSION = 17, 8
"""Supported by onnxruntime 1.23.2, the last release for Slicer on macOS."""
FLOAT16_SUFFIX = ".half"
"""Ends the name of a kernel that is stored as float16, as in a model directory of version 0.1."""
CALIBRATION_BATCH_COUNT = 4
"""The number of training batches that determine the activation ranges of a quantized network."""


def export_onnx(network: ExportableNetwork, path: Path, sample_batch: BatchSampler | None = None) -> None:
    """Write `network` to an ONNX file, from which `load_onnx_weights` can restore it.

    With `sample_batch`, the network is quantized to 8 bits, calibrated on those batches. That suits the detection
    networks. A network that predicts final coordinates must stay in floating point: quantized, a copy of a scan with
    rescaled intensities would give points 0.1 mm away.
    """
    model = _convert_to_onnx(network)
    if sample_batch:
        rng = np.random.default_rng(0)
        batches = (
            np.stack([example["image"] for example in sample_batch(rng)]) for _ in range(CALIBRATION_BATCH_COUNT)
        )
        state = {name: value.numpy() for name, value in network.state_dict().items() if value.is_floating_point()}
        model = quantize_model(model, state, batches)
    model.ir_version = IR_VERSION
    path.write_bytes(model.SerializeToString())


def _convert_to_onnx(network: ExportableNetwork) -> onnx.ModelProto:
    network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    example_input = torch.rand(2, network.input_channel_count, *network.example_image_shape)
    dynamic_axes = {
        name: {0: "slices", 2: f"{name}_rows", 3: f"{name}_columns"} for name in ("image", *network.output_names)
    }
    buffer = io.BytesIO()
    torch.onnx.export(
        network,
        (example_input,),
        buffer,  # type: ignore[arg-type]
        input_names=["image"],
        output_names=list(network.output_names),
        dynamic_axes=dynamic_axes,
        opset_version=OPSET_VERSION,
        do_constant_folding=False,
        dynamo=False,
    )
    outputs = onnxruntime.InferenceSession(buffer.getvalue()).run(None, {"image": example_input.numpy()})
    with torch.no_grad():
        for actual, expected in zip(outputs, network(example_input), strict=True):
            np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-3, atol=2e-3)
    return onnx.load_from_string(buffer.getvalue())


def load_onnx_weights(network: ExportableNetwork, path: Path) -> None:
    """Load the weights of a file that `export_onnx` wrote into `network`."""
    graph = onnx.load(path).graph
    weights = {
        tensor.name.removesuffix(FLOAT16_SUFFIX): numpy_helper.to_array(tensor).astype(np.float32)
        for tensor in graph.initializer
    }
    # The exporter stores equal tensors once, and aliases them with Identity nodes.
    weights |= {
        node.output[0]: weights[node.input[0]]
        for node in graph.node
        if node.op_type == "Identity" and node.input[0] in weights
    }
    weights |= dequantize_kernels(weights)
    network.load_state_dict({name: torch.from_numpy(weights[name]) for name in network.state_dict() if name in weights})
