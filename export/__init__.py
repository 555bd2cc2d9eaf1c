"""Networks to ONNX, the checks on them, and published checkpoints to model folders."""
