"""`partita run` on an NVIDIA GPU, with programs that know nothing of it. They need nvcc."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import partita

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).parent / "programs"
CASES = ["waits", "transfers", "threads", "graphs", "conditional", "sizes", "reset", "own_context"]
CASES += ["arrays", "chain", "no_context", "passing_streams", "forked"]
FRAMEWORKS = ["pytorch", "pytorch_graph", "cupy", "jax", "triton"]
PATIENT = ["--batch", "--max-pause", "1min"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Each program, each again with per-thread default streams, and one as a library."""
    folder = tmp_path_factory.mktemp("programs")
    builds = [
        subprocess.Popen(
            ["nvcc", "-arch=native", *flags, PROGRAMS / f"{name}.cu", "-lcuda", "-o", folder / (name + end)]
        )
        for name in ["ordinary", "tenant"]
        for end, flags in [("", []), ("-per-thread", ["--default-stream=per-thread"])]
    ]
    library = ["-shared", "-Xcompiler=-fPIC", PROGRAMS / "ordinary.cu", "-lcuda", "-o", folder / "ordinary.so"]
    builds.append(subprocess.Popen(["nvcc", "-arch=native", *library]))
    assert not any(build.wait() for build in builds)
    return folder


class Tenant:
    def __init__(self, process):
        self.process = process

    def tell(self, line="count"):
        print(line, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def progress(self, seconds=0.15):
        before = self.tell()
        time.sleep(seconds)
        return self.tell() - before


class Machine:
    """Runs with one state folder."""

    def __init__(self, state):
        self.environment = os.environ | {"PARTITA_STATE_DIR": str(state), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self.started = []

    def open(self, flags, *command, **streams):
        target = [] if "--gpus" in flags else ["--device", "cuda:0"]
        line = [shutil.which("partita"), "run", *target, *flags, "--", *command]
        self.started.append(subprocess.Popen(line, env=self.environment, text=True, stdout=subprocess.PIPE, **streams))
        return self.started[-1]

    def start(self, flags, *command):
        return Tenant(self.open(flags, *command, stdin=subprocess.PIPE))

    def output(self, flags, *command):
        process = self.open(flags, *command, stderr=subprocess.PIPE)
        out, notes = process.communicate(timeout=30)
        assert process.returncode == 0, notes
        return out.split(), notes

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.started:
            process.kill()
        for process in self.started:
            process.wait()


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path / "state") as machine:
        yield machine


@pytest.fixture(scope="module")
def outcomes(built, tmp_path_factory):
    """Every case under every class, several at a time. The sharing ones have a neighbour of the other class."""

    def run(flags, end, case):
        with Machine(tmp_path_factory.mktemp("state")) as machine:
            return machine.output(flags, built / f"ordinary{end}", case)

    with Machine(tmp_path_factory.mktemp("state")) as shared, ThreadPoolExecutor(8) as pool:
        for neighbour in [shared.start([flag], built / "tenant", "eager") for flag in ["--urgent", "--batch"]]:
            neighbour.tell()
        found = {}
        for case, end in [(case, "") for case in CASES] + [("waits", "-per-thread"), ("transfers", "-per-thread")]:
            found["--units", case + end] = pool.submit(run, ["--units", "32"], end, case)
            for flag in ["--urgent", "--batch"]:
                found[flag, case + end] = pool.submit(shared.output, [flag], built / f"ordinary{end}", case)
        pool.shutdown()
    return found


@pytest.mark.parametrize("case", [*CASES, "waits-per-thread", "transfers-per-thread"])
@pytest.mark.parametrize("flag", ["--units", "--urgent", "--batch"])
def test_a_program_keeps_every_promise_of_cuda_and_stays_on_its_units(outcomes, flag, case):
    words, notes = outcomes[flag, case].result()
    units = 32 if flag == "--units" else partita.device("cuda:0").units
    if case == "sizes":
        assert words[:2] == [str(units), "of"]
        words = words[2:]
    assert len(words) == units
    assert ("conditional node" in notes) == (flag == "--batch" and case == "conditional")
    assert notes.count("partita:") == ("MPS" in notes) + ("conditional node" in notes), notes


def test_runs_hold_disjoint_units_that_their_children_keep_to(machine, built):
    first = machine.open(
        ["--units", "32"], "sh", "-c", '"$0" transfers; echo; cat', built / "ordinary", stdin=subprocess.PIPE
    )
    taken = first.stdout.readline().split()
    rest, _ = machine.output(["--units", "rest"], built / "ordinary", "transfers")
    assert len(taken) == 32
    assert sorted(map(int, taken + rest)) == list(range(partita.device("cuda:0").units))


def test_a_library_that_binds_deeply_in_a_child_with_no_environment_keeps_to_the_units(machine, built):
    load = f"ctypes.CDLL('{built}/ordinary.so', os.RTLD_DEEPBIND).main(2, (ctypes.c_char_p * 2)(b'', b'waits'))"
    bare = ["env", "-i", f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}"]
    words, _ = machine.output(["--units", "32"], *bare, sys.executable, "-c", f"import ctypes, os; {load}")
    assert len(words) == 32


def test_a_run_inside_a_run_takes_from_its_units(machine, built):
    inner = '"$1" transfers; echo; partita run --device cuda:0 --units 16 -- "$1" transfers'
    out, _ = machine.open(["--units", "32"], "sh", "-ec", inner, "-", built / "ordinary").communicate(timeout=30)
    outer, nested = (set(line.split()) for line in out.splitlines() if line)
    assert (len(outer), len(nested)) == (32, 16)
    assert nested < outer


@pytest.fixture
def mps(machine, tmp_path):
    """The machine, with a daemon of its own."""
    machine.environment |= {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path), "CUDA_MPS_LOG_DIRECTORY": str(tmp_path)}
    subprocess.run(["nvidia-cuda-mps-control", "-d"], env=machine.environment, check=True)
    with machine:
        yield machine
    subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", env=machine.environment, timeout=30, check=True)


def test_runs_on_disjoint_units_work_side_by_side_under_mps(mps, built):
    words, notes = mps.output(["--units", "32"], built / "ordinary", "waits")
    assert (len(words), notes) == (32, "")
    tenants, alone = [mps.start(["--units", "32"], built / "tenant", "wide") for _ in range(2)], []
    for tenant in tenants:
        tenant.tell("go")
        alone.append(tenant.progress(0.4))
        tenant.tell("stop")
    tenants[0].tell("go"), tenants[1].tell("go")
    assert min(tenant.progress(0.4) for tenant in tenants) > 0.8 * max(alone)


def test_a_run_waits_for_units_under_mps(mps, built):
    holder = mps.start(["--units", "100%"], built / "tenant", "eager")
    holder.tell()
    waiter = mps.open(["--units", "32", "--wait"], built / "ordinary", "waits")
    with pytest.raises(subprocess.TimeoutExpired):
        waiter.wait(1.5)
    holder.process.stdin.close()
    assert len(waiter.communicate(timeout=30)[0].split()) == 32


def pauses(batch, urgent):
    """Whether `batch` all but stands still while `urgent` works, and only then."""
    batch.tell("go")
    before = batch.progress()
    urgent.tell("go")
    time.sleep(0.1)
    during, served = batch.progress(), urgent.progress(0.05)
    urgent.tell("stop")
    after = batch.progress()
    batch.tell("stop")
    assert served > 0
    assert during <= min(before, after) / 20 < min(before, after)


@pytest.mark.parametrize(
    ("end", "batch", "urgent"),
    [
        ("", "eager", "gaps"),
        ("", "graph", "driver"),
        ("", "streams", "frees"),
        ("-per-thread", "eager", "graph"),
        ("-per-thread", "driver", "streams"),
    ],
)
def test_batch_work_pauses_for_urgent_work(machine, built, end, batch, urgent):
    program = built / f"tenant{end}"
    batch, urgent = (
        machine.start(PATIENT, program, batch),
        machine.start(["--urgent"], "sh", "-c", '"$@"; true', "-", program, urgent),
    )
    urgent.tell()
    pauses(batch, urgent)
    urgent.process.stdin.close()


def test_a_placed_urgent_run_joins_a_batch_run(machine, built):
    batch = machine.start(PATIENT, built / "tenant", "eager")
    batch.tell()
    pauses(batch, machine.start(["--gpus", "1", "--urgent"], built / "tenant", "gaps"))


def test_batch_work_goes_on_after_the_last_request_however_that_ends(machine, built):
    batch = machine.start([*PATIENT, "--yield-every", "1"], built / "tenant", "graph")
    batch.tell("go")
    first, second = (machine.start(["--urgent"], built / "tenant", "gaps") for _ in range(2))
    first.tell("once")
    time.sleep(0.05)
    assert batch.progress() > 100, "a request that is never awaited ends"
    first.tell("go"), second.tell("go"), first.tell("stop")
    assert batch.progress() < 20
    second.process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    assert batch.progress() > 100, "a stopped request lets it run"
    second.process.send_signal(signal.SIGCONT)
    time.sleep(0.1)
    assert batch.progress() < 20
    second.process.kill()
    assert batch.progress(1) > 100


def test_no_pause_is_endless_and_a_paused_program_can_exit(machine, built):
    brief, leaving = (
        machine.start(flags, built / "tenant", "eager") for flags in [["--batch", "--max-pause", "200ms"], PATIENT]
    )
    urgent = machine.start(["--urgent"], built / "tenant", "gaps")
    brief.tell(), leaving.tell(), urgent.tell("go"), brief.tell("go")
    assert 0 < brief.progress(1) < 1000
    print("exit", file=leaving.process.stdin, flush=True)
    assert leaving.process.wait(5) == 0


@pytest.fixture(scope="module")
def frameworks(built, tmp_path_factory):
    """Each framework under each class. They start side by side, since that takes seconds."""
    with Machine(tmp_path_factory.mktemp("state")) as shared, Machine(tmp_path_factory.mktemp("state")) as split:
        tenants = {flags[0]: shared.start(flags, built / "tenant", "eager") for flags in [["--urgent"], PATIENT]}
        for name in FRAMEWORKS:
            for machine, flags in [(shared, ["--urgent"]), (shared, PATIENT), (split, ["--units", "24"])]:
                tenants[name, flags[0]] = machine.start(flags, sys.executable, PROGRAMS / "tenant.py", name)
        for tenant in tenants.values():
            print("count", file=tenant.process.stdin, flush=True)
        for tenant in tenants.values():
            tenant.process.stdout.readline()
        yield tenants


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_pauses_and_is_paused(frameworks, name):
    pauses(frameworks[name, "--batch"], frameworks["--urgent"])
    pauses(frameworks["--batch"], frameworks[name, "--urgent"])
    assert frameworks[name, "--batch"].tell("result") == frameworks[name, "--urgent"].tell("result") == 4096


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_runs_on_its_units_alone(frameworks, name):
    steps = []
    for tenant in (frameworks[name, flag] for flag in ["--units", "--urgent"]):
        tenant.tell("go")
        steps.append(tenant.progress(0.3))
        tenant.tell("stop")
    assert 0 < steps[0] < 0.7 * steps[1]
    assert frameworks[name, "--units"].tell("result") == 4096
