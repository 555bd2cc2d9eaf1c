"""Training methods. Each is a module here with a subclass of `base.Method`."""
