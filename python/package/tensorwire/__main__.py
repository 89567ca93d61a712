"""The `tensorwire` command, which is also `python -m tensorwire`."""

import os
import sys

from . import _importing, _native
from ._errors import Error


def main() -> None:
    """Runs the command with this process's arguments, and exits with its status."""
    arguments = sys.argv[1:]
    source = _native.input_to_convert(arguments)
    try:
        if source in arguments and (importer := _importing.importer_for(source)):
            arguments[arguments.index(source)] = "-"
            sys.exit(_with_input(importer, arguments))
    except (Error, OSError, TypeError) as error:
        sys.exit(f"error: {error}")
    sys.exit(_native.command(arguments))


def _with_input(importer: _importing.Importer, arguments: list[str]) -> int:
    """Runs the command on the importer's stream."""
    with _importing.piped(importer) as stream:
        os.dup2(stream.fileno(), 0)
        try:
            return _native.command(arguments)
        finally:
            os.close(0)  # The importer must see that nobody reads.


if __name__ == "__main__":
    main()
