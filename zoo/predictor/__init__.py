"""From a picture, through a backend, to a result."""
