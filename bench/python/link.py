"""Times a checkpoint over TCP at 1 Gbit/s, compressed and as its bare bytes.

The link is the loopback device of a new network namespace, held to that rate. Systems take turns to
fill existing arrays, and each result is checked. It needs `unshare`, `ip` and `tc`, and no
privilege.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import safetensors.numpy
from single import SEND_STREAM, State, Systems, as_bytes, measure, receive_bare, receive_stream

import tensorwire

SET_UP = [
    "ip link set dev lo mtu 9000 up",
    "tc qdisc add dev lo root tbf rate 1gbit burst 256kb latency 20ms",
]


def send_on_request(state: State, link: socket.socket) -> None:
    with link:
        while request := link.recv(1):
            if request == SEND_STREAM:
                tensorwire.save(state, link, compress=True)
            else:
                for array in state.values():
                    link.sendall(as_bytes(array).data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = os.environ.get("TENSORWIRE_CHECKPOINT")
    parser.add_argument("checkpoint", nargs="?" if default else None, default=default, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print the seconds as JSON")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        again = [sys.executable, __file__, *sys.argv[1:], "--inside"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *again])
    for command in SET_UP:
        subprocess.run(command.split(), check=True)

    state = safetensors.numpy.load_file(options.checkpoint)
    with socket.create_server(("127.0.0.1", 0)) as server:
        far = socket.create_connection(server.getsockname())
        link, _ = server.accept()
    far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=send_on_request, args=(state, far), daemon=True).start()
    existing = {name: np.zeros_like(array) for name, array in state.items()}
    with link:
        systems: Systems = {
            "bare": lambda: receive_bare(link, state, existing),
            "tensorwire": lambda: receive_stream(link, existing),
        }
        best = {name: min(it) for name, it in measure(systems, state, options.rounds).items()}
    if options.json:
        print(json.dumps(best, indent=1))
        return
    for system, seconds in best.items():
        print(f"{system:12}{seconds * 1e3:7.0f} ms ({best['bare'] / seconds:.2f}x)")


if __name__ == "__main__":
    main()
