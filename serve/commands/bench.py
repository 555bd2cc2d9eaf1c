def bench() -> None:
    """Time a model."""
