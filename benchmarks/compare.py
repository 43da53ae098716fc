"""Time airsum and its peers side by side, and check that their results agree.

    python benchmarks/compare.py [WORD ...]     # only the races with one of these words

Sionna, Flower and numpy go into an environment of their own, the first time. Release 0.1.0 is
taken from this repository's history.
"""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
import time
import venv
from dataclasses import dataclass
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
PEERS = HERE.parent / ".venv-peers"
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "GRPC_VERBOSITY": "NONE"}
TURNS = 3
RELEASE, RELEASE_COMMIT = "0.1.0", "939f359"


@dataclass(frozen=True)
class Race:
    """Attributes:
    targets: By peer, how many times faster airsum should be.
    figure: The range in which every contestant's result must lie.
    ours: More arguments, for airsum alone.
    """

    name: str
    job: tuple[object, ...]
    targets: dict[str, float]
    figure: tuple[float, float]
    ours: tuple[object, ...] = ()


NOISE, BOTH = (0.0098, 0.0102), {"sionna": 2.0, "numpy": 2.0}
PLAIN, AHEAD = {"loop": 2.0, "vmap": 2.0}, {"loop": 1.0, "vmap": 1.0}
FREE, LINK_NMSE = "--set radio.profile=free-running", (0.1, 0.25)
RACES = [
    Race("channel, flat", ("channel", 1, False), BOTH, NOISE),
    Race("channel, 8 taps", ("channel", 8, False), BOTH, NOISE),
    Race("channel, 8 taps, folded", ("channel", 8, True), {"sionna": 2, "numpy": 1}, NOISE),
    Race("study", ("study",), BOTH, (0.257, 0.263)),  # the closed form is 0.2603
    Race("round, error-free", ("round",), {"flower": 4}, (0, 1e-6), ("error-free",)),
    Race("round, analog", ("round",), {"flower": 2}, (0, 0.2), ("sum-phase",)),
    Race("launch", ("launch",), {"flower": 2}, (0, 0.5)),
    Race("training, 2 × 4 on 64", ("train", "digits", 2, 4, 64, 300), PLAIN, (0.93, 1)),
    Race("training, 4 × 25 on 1,024", ("train", "digits", 4, 25, 1024, 100), PLAIN, (0.93, 1)),
    Race("training, a CNN", ("train", "fashion-mnist", 1, 8, 64, 20), AHEAD, (0.6, 0.9)),
    Race("link of 1M, free-running", ("link", FREE), {RELEASE: 2}, LINK_NMSE),
    Race("run, free-running", ("run", FREE), {RELEASE: 2}, (0.93, 1)),
    Race("sweep, on matrix", ("sweep",), {RELEASE: 5}, LINK_NMSE, ("--set radio.driver=matrix",)),
]


def compile_source(root: Path = HERE.parent) -> None:
    """Write the bytecode that pip writes for every peer, and that an editable install may lack."""
    for package in root.glob("*/__init__.py"):
        compileall.compile_dir(package.parent, quiet=1)


def install_peers() -> None:
    if not (PEERS / "installed").exists():
        venv.create(PEERS, with_pip=True)
        subprocess.run([PEERS / "bin/pip", "install", "-q", "-r", HERE / "peers.txt"], check=True)
        (PEERS / "installed").touch()


def unpack_release() -> None:
    if not (PEERS / RELEASE).exists():
        archive = subprocess.check_output(["git", "-C", HERE.parent, "archive", RELEASE_COMMIT])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(PEERS / RELEASE, filter="data")
    compile_source(PEERS / RELEASE)


def turn(race: Race, who: str) -> float:
    python = sys.executable if who in ("airsum", RELEASE, *PLAIN) else PEERS / "bin/python"
    script, path = ("airsum", {"PYTHONPATH": str(PEERS / who)}) if who == RELEASE else (who, {})
    job, *arguments = *race.job, *(race.ours if who == "airsum" else ())
    arguments += [time.time()] * (job == "launch")
    command = [
        python,
        HERE / f"contestants/with_{script}.py",
        str(job),
        *map(json.dumps, arguments),
    ]
    output = subprocess.check_output(command, env=os.environ | QUIET | path, timeout=600)
    result = json.loads(output.splitlines()[-1])
    if not race.figure[0] <= result["figure"] <= race.figure[1]:
        sys.exit(f"{race.name}: {who} got {result['figure']:.4g}, outside {race.figure}")
    return float(result["seconds"])


def main(words: list[str]) -> None:
    compile_source()
    print("| work | airsum | peer | its time | ratio | target |\n" + "| --- " * 6 + "|")
    for race in RACES:
        if words and not any(word in race.name for word in words):
            continue
        if RELEASE in race.targets:
            unpack_release()
        elif race.targets.keys() - PLAIN.keys():
            install_peers()
        names = ["airsum", *race.targets]
        turns = [[turn(race, who) for who in names] for _ in range(TURNS)]
        ours, *theirs = map(median, zip(*turns, strict=True))
        for (peer, target), seconds in zip(race.targets.items(), theirs, strict=True):
            verdict = f"{target:g}×" + ", missed" * (seconds / ours < target)
            cells = race.name, f"{ours:.3g} s", peer, f"{seconds:.3g} s", f"{seconds / ours:.1f}×"
            print("|", " | ".join([*cells, verdict]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
