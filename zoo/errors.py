"""Errors whose message is meant for the user."""

import importlib.util


class CrowdzooError(Exception):
    """Something the user can put right. The command line prints it without a traceback."""


class ImageError(CrowdzooError):
    """One input could not be read. It has no count, which is not a count of zero."""

    def __init__(self, source: str, reason: str) -> None:
        super().__init__(source, reason)
        self.source = source
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class TooLargeError(ImageError):
    pass


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require(extra: str, *modules: str) -> None:
    """Name the install command for packages that an extra would have brought."""
    if missing := [module for module in modules if not is_installed(module)]:
        raise CrowdzooError(
            f'This needs {", ".join(missing)}. In the crowdzoo checkout, run: pip install ".[{extra}]"'
        )
