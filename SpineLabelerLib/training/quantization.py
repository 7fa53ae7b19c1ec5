"""Quantize a network to 8-bit integers, which CPUs run up to three times as fast, keeping it fine-tunable."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from SpineLabelerLib.geometry.arrays import Array

FUSED_PREFIX, QUANTIZED_SUFFIX = "ConvBnFusion_W_", "_quantized"
"""onnxruntime adds these to a kernel's name when it fuses the batch normalization into it and then quantizes it."""
SCALE_SUFFIX = ".step"
"""Ends the name of the (out_channels, 1, 1, 1) factors that convert a quantized kernel back to PyTorch's."""


class _CalibrationBatchReader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[Array]) -> None:
        self._inputs = ({"image": batch} for batch in batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._inputs, None)


def quantize_model(model: onnx.ModelProto, state: Mapping[str, Array], batches: Iterable[Array]) -> onnx.ModelProto:
    """Return `model` in 8 bits, with the additional tensors that restore PyTorch's state.

    Args:
        model: The floating-point export.
        state: The network's state dictionary.
        batches: Typical inputs, which determine each layer's activation range.
    """
    with tempfile.TemporaryDirectory() as directory:
        fused_path, quantized_path = Path(directory, "fused.onnx"), Path(directory, "quantized.onnx")
        quantization.quant_pre_process(model, fused_path, skip_symbolic_shape=True)
        quantization.quantize_static(
            fused_path,
            quantized_path,
            _CalibrationBatchReader(batches),
            quant_format=quantization.QuantFormat.QOperator,
            per_channel=True,
            reduce_range=True,  # With full 8-bit kernels, sums overflow on processors that have only AVX2.
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=_find_head_nodes(model.graph),
            extra_options={"CalibMovingAverage": True},  # Keeps one outlier image from widening every range.
        )
        quantized_model = onnx.load(quantized_path)
    _add_training_state(quantized_model.graph, state)
    return quantized_model


def _find_head_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the output convolutions and the nodes after them, which stay in floating point for continuous outputs."""
    producers = {output: node for node in graph.node for output in node.output}
    names = []
    for output in graph.output:
        node = producers[output.name]
        while node.op_type != "Conv":
            names.append(node.name)
            node = producers[node.input[0]]
        names.append(node.name)
    return names


def _add_training_state(graph: onnx.GraphProto, state: Mapping[str, Array]) -> None:
    """Append tensors that no node uses: the batch normalization parameters and the scales of the fused kernels."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    for name, value in state.items():
        if quantized_tensor := initializers.get(FUSED_PREFIX + name + QUANTIZED_SUFFIX):
            kernel = numpy_helper.to_array(quantized_tensor).astype(np.float32)
            products, squares = ((kernel * operand).sum((1, 2, 3), keepdims=True) for operand in (value, kernel))
            graph.initializer.append(numpy_helper.from_array(products / np.maximum(squares, 1), name + SCALE_SUFFIX))
        elif name not in initializers:
            graph.initializer.append(numpy_helper.from_array(value, name))


def dequantize_kernels(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Return PyTorch's kernels by name from the `tensors` of an ONNX file. A file that is not quantized gives none."""
    names = [name.removesuffix(SCALE_SUFFIX) for name in tensors if name.endswith(SCALE_SUFFIX)]
    return {name: tensors[FUSED_PREFIX + name + QUANTIZED_SUFFIX] * tensors[name + SCALE_SUFFIX] for name in names}
