"""Datasets and label formats. Nothing here needs PyTorch."""
