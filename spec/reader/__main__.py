"""Prints the meaning of a .twr file as JSON, or its error's kind and offset with exit status 1."""

import argparse
import json
import sys

from . import StreamError, read

parser = argparse.ArgumentParser(prog="python -m spec.reader", description=__doc__)
parser.add_argument("file", type=argparse.FileType("rb"))
with parser.parse_args().file as file:
    try:
        print(json.dumps(read(file.read()), indent=1))
    except StreamError as error:
        print(json.dumps(error.statement(), indent=1))
        sys.exit(str(error))
