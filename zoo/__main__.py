"""`python -m crowdzoo`, which is how torchrun and accelerate start a run."""

from importlib.metadata import entry_points

if __name__ == "__main__":
    entry_points(group="console_scripts")["crowdzoo"].load()()
