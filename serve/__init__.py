"""The interfaces. They hold no logic that the Python API lacks."""
