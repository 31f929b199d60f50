"""ONNX models: reading them, and standing in for ONNX Runtime."""
