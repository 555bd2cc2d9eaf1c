"""Datasets, evaluation and training. Only `run` and what it uses need PyTorch."""
