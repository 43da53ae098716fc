"""Time the installed command on small and large inputs, and watch its memory.

    python benchmarks/scale.py [WORD ...]     # only the commands with one of these words

Memory is the peak PSS of the command and every process below it.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from compare import compile_source

from dsp.combiners import BUILT_IN, Scene
from dsp.noise import complex_normal
from dsp.states import uniform_states
from fl_nodes.settings import SCHEMES

FREE = "--set radio.profile=free-running"
ANALOG = "--set radio.profile=shared-clock --set array.mode=analog"
MATRIX = "--set radio.driver=matrix"
PLUTOS = f"small.toml {FREE} --set radio.driver=pluto --set radio.virtual=true"
COMMANDS = [
    "--help",
    "link --length 1000000 --trials 5",
    f"link --length 1000000 --trials 3 {FREE}",
    f"link --length 1000000 --trials 5 {ANALOG}",
    "link --length 10000000 --trials 1",
    "link --length 100000",
    "link --length 100000 --trials 5 --set array.antennas=640",
    "link --length 100000 --trials 5 --set task.0.devices=40 --set task.1.devices=40",
    "link --length 100000 --set uplink.combiner=optimized",
    "link --length 100000 --set uplink.combiner=zero-forcing",
    f"link {ANALOG} --set array.bank_speed=slow --trials 5",
    f"link {PLUTOS} --length 100000 --trials 5",
    "run --out built-in",
    f"run --out free {FREE}",
    "run 4x5.toml --out 4x5",
    "run 4x25.toml --out 4x25",
    f"run --out matrix {MATRIX}",
    *(f"run {size}.toml --out matrix-{size} {MATRIX}" for size in ("4x25", "4x250")),
    *(f"link --set uplink.scheme={name} {MATRIX} --length 1000000 --trials 3" for name in SCHEMES),
    "run table.toml --out table",
    "run --out recorded --set record=true",
    "replay recorded",
    "report built-in free 4x25",
    "study",
    "study --combiner optimized",
    "study --channel-file channels.csv",
    "calibrate --out capture.json",
    f"calibrate --out analog.json {ANALOG} --set array.bank=rough",
    "sweep --vary array.bits=1,2,3,4 --seeds 3",
    f"sweep --vary array.bits=1,2,3,4 --seeds 3 --out matrix-sweep {MATRIX}",
]


def write_inputs(folder: Path) -> None:
    def tasks(count: int, devices: int, antennas: int, data: str = "digits") -> str:
        task = f'[[task]]\nname = "t{{}}"\ndata = "{data}"\ndevices = {devices}\n'
        sections = "".join(map(task.format, range(count)))
        return f"rounds = 10\n{sections}[array]\nantennas = {antennas}\n"

    files = {"small": tasks(2, 2, 8), "4x5": tasks(4, 5, 1024), "4x25": tasks(4, 25, 1024)}
    files["4x250"] = tasks(4, 250, 1024)
    for name, text in (files | {"table": tasks(1, 4, 64, "table.csv")}).items():
        (folder / f"{name}.toml").write_text(text)
    numbers = np.random.default_rng(0).standard_normal((200_000, 128))
    rows = np.column_stack([numbers[:, :50], numbers[:, 0] > 0])
    header = ",".join([*(f"x{n}" for n in range(50)), "label"])
    np.savetxt(folder / "table.csv", rows, "%.5g", ",", header=header, comments="")
    header = ",".join(f"{part}{n}" for n in range(64) for part in ("re", "im"))
    np.savetxt(folder / "channels.csv", numbers[:20_000], "%.5g", ",", header=header, comments="")


def measure(command: str, folder: Path) -> tuple[float, float, str]:
    """Wall time, peak memory in MB, and what a ``link`` says of each trial."""
    is_link, log = command.startswith("link"), folder / "log"
    arguments = [Path(sys.executable).with_name("airsum"), *command.split(), *["--json"] * is_link]
    started_s, peak_mb = time.perf_counter(), 0.0
    with log.open("w") as file:
        process = subprocess.Popen(arguments, cwd=folder, stdout=file, stderr=file)
    while process.poll() is None:
        family = []
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            peak_mb = max(peak_mb, sum(p.memory_full_info().pss for p in family) / 1e6)
        with suppress(subprocess.TimeoutExpired):  # looking costs time, the more the more processes
            process.wait(0.2 + 0.03 * len(family))
    seconds = time.perf_counter() - started_s
    if process.returncode:
        sys.exit(f"airsum {command}\n{log.read_text()}")
    trial = json.loads(log.read_text().splitlines()[-1]) if is_link else None
    note = f"{trial['wall_s']:.3g} s for {trial['airtime_s']:.3g} s of airtime" if trial else ""
    return seconds, peak_mb, note


def search_s() -> float:
    """The median time in which ``optimized`` finds the built-in array's phases for one channel."""
    rng, task_of, times = np.random.default_rng(0), np.repeat([0, 1], 4), []
    states = np.tile(uniform_states(3), (64, 1))
    for _ in range(100):
        channels = complex_normal(rng, (1, 64, 8))
        sums = channels.reshape(1, 64, 2, 4).sum(axis=3)
        scene = Scene(sums, channels, task_of, np.ones(8), 0.01, "real", states=states)
        started_s = time.perf_counter()
        BUILT_IN["optimized"].steer(scene)
        times.append(time.perf_counter() - started_s)
    return float(np.median(times))


def main(words: list[str]) -> None:
    compile_source()
    print(f"optimized finds its phases in {search_s() * 1000:.1f} ms\n")
    print("| airsum | time | memory | a trial |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name))
        for command in COMMANDS:
            if not words or any(word in command for word in words):
                seconds, peak_mb, note = measure(command, Path(name))
                memory = f"{peak_mb:.0f} MB" * (seconds > 0.5)  # or it was barely looked at
                print(f"| `{command}` | {seconds:.2f} s | {memory} | {note} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
