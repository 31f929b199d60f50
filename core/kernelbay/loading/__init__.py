"""Reading ONNX files into graphs. No protobuf message gets past this package."""
