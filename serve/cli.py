"""The `crowdzoo` command. It imports little, so that it is soon ready for Ctrl-C."""

import io
import sys

from crowdzoo.errors import CrowdzooError
from crowdzoo.serve.interrupts import Interrupts
from crowdzoo.serve.terminal import say


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be valid text
    try:
        with Interrupts():
            from crowdzoo.serve.app import app

        # On Windows, Typer would expand the $ and % of a password. Sources expand their own patterns.
        app(arguments, prog_name="crowdzoo", windows_expand_args=False)
    except KeyboardInterrupt:
        sys.exit(130)
    except CrowdzooError as error:
        say(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(1)
