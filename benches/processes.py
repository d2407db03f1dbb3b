"""Times `partita run --urgent` and `--batch` beside time slicing, MPS and MPS caps, on an NVIDIA GPU.

Two unmodified PyTorch processes serve ResNet-50 at 50 requests a second and train a transformer eagerly. Every
contender meets the same arrivals. Each figure is printed as a line of JSON. The MPS daemon is private to this run.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


class Tenant:
    """A running tenant.py."""

    def __init__(self, stack: ExitStack, job: str, flags: list[str] | None = None, **variables: str) -> None:
        """Starts it, under `partita run` if there are `flags`, to end with `stack`."""
        wrapper = ["partita", "run", "--device", "cuda:0", *flags, "--"] if flags else []
        command = [*wrapper, sys.executable, str(Path(__file__).with_name("tenant.py")), job]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | variables)
        )
        self.started = False

    def ask(self, order: str | None = None) -> dict[str, float]:
        """Its answer to `order`. Without one, this only waits until it has started."""
        orders, answers = self.process.stdin, self.process.stdout
        assert orders
        assert answers
        if not self.started:
            self.started = bool(answers.readline())
        if order is None:
            return {}
        os.write(orders.fileno(), f"{order}\n".encode())
        answer: dict[str, float] = json.loads(answers.readline())
        return answer

    def rate(self, seconds: float) -> float:
        """Its steps in a second."""
        self.ask("repeat 0")
        time.sleep(seconds)
        return self.ask("stop 0")["rate"]


def report(contender: str, **figures: float) -> None:
    """Prints one figure."""
    print(json.dumps({"contender": contender} | {key: round(value, 3) for key, value in figures.items()}), flush=True)


@contextmanager
def mps(folder: str) -> Iterator[dict[str, str]]:
    """A daemon, and the variables that lead to it."""
    variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
    subprocess.run(["nvidia-cuda-mps-control", "-d"], env=os.environ | variables, check=True)
    try:
        yield variables
    finally:
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", env=os.environ | variables, timeout=30, check=True)


def main() -> None:
    """Starts every process at once, and gives each pair its turn."""
    contenders = ["partita", "overhead", "slicing", "mps"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contenders", nargs="+", choices=contenders, default=contenders)
    parser.add_argument("--loops", nargs="+", choices=["closed", "open"], default=["closed", "open"])
    parser.add_argument("--requests", type=int, default=2000, help="for each figure [default: 2000]")
    parser.add_argument("--caps", nargs="+", type=int, default=[100, 75, 60, 50, 40, 25], metavar="PERCENT")
    parser.add_argument("--yield-every", nargs="+", metavar="N", help="[default: that of partita run]")
    options = parser.parse_args()

    with ExitStack() as stack:

        def state() -> dict[str, str]:
            return {"PARTITA_STATE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}

        server, trainer = Tenant(stack, "server"), Tenant(stack, "trainer")
        pairs: dict[str, tuple[Tenant, Tenant]] = {}
        lonely: dict[str, tuple[Tenant, Tenant]] = {}
        if "partita" in options.contenders:
            shared = state()
            urgent = Tenant(stack, "server", ["--urgent"], **shared)
            for flags in [["--yield-every", every] for every in options.yield_every or []] or [[]]:
                pairs[" ".join(["partita", *flags])] = urgent, Tenant(stack, "trainer", ["--batch", *flags], **shared)
        if "overhead" in options.contenders:
            for job, plain in [("trainer", trainer), ("eager-server", Tenant(stack, "eager-server"))]:
                for flags in [["--batch"], ["--urgent"], ["--units", "100%"]]:
                    lonely[f"{job} {' '.join(flags)}, no neighbour"] = plain, Tenant(stack, job, flags, **state())
        if "slicing" in options.contenders:
            pairs["time slicing"] = server, trainer
        if "mps" in options.contenders:
            daemon = stack.enter_context(mps(stack.enter_context(tempfile.TemporaryDirectory())))
            client = Tenant(stack, "server", None, **daemon)
            for cap in options.caps:
                capped = daemon | {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(cap)}
                pairs[f"MPS, training capped at {cap}%"] = client, Tenant(stack, "trainer", None, **capped)
        for pair in [(server, trainer), *pairs.values(), *lonely.values()]:
            pair[0].ask(), pair[1].ask()

        for name, (plain, wrapped) in lonely.items():
            # The host's speed drifts by a tenth within seconds.
            report(name, throughput=statistics.median(wrapped.rate(0.1) / plain.rate(0.1) for _ in range(21)))
        alone = trainer.rate(4) if pairs else 0
        for loop in options.loops if pairs else []:
            report(f"alone, {loop} loop", **server.ask(f"{loop} {options.requests}"))
            for name, (serving, training) in pairs.items():
                training.ask("repeat 0")
                latency = serving.ask(f"{loop} {options.requests}")
                report(f"{name}, {loop} loop", **latency, batch=training.ask("stop 0")["rate"] / alone)


if __name__ == "__main__":
    main()
