"""The bundled weights, the model directory format, and ONNX inference."""
