"""The `tensorwire` command, which is also `python -m tensorwire`."""

import sys

from . import _native


def main() -> None:
    """Runs the command with this process's arguments, and exits with its status."""
    sys.exit(_native.command(sys.argv[1:]))


if __name__ == "__main__":
    main()
