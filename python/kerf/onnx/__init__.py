"""`kerf.onnx.backend` runs models through ONNX's own interface. `kerf.load` opens their files."""
