"""Networks from torch, timm, Hugging Face and ONNX, with their preprocessing."""
