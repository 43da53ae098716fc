import contextlib
import json
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from airsum.cli import build

AIRSUM = str(Path(sys.executable).with_name("airsum"))
PATIENCE_S = 180


class Shell:
    """Runs the installed command in a scratch folder, and ends what it started."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, *arguments, prefix=(), **options):
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("w") as file:
            command = [*prefix, AIRSUM, *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=self.folder, stdout=file, stderr=file, **options
            )
        process.log = log
        self.started.append(process)
        return process

    def run(self, *arguments, status=0):
        command = [AIRSUM, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert done.returncode == status, done.stderr
        return done

    def call(self, *arguments):
        """Run a command in this process, which is much quicker. Its error is raised."""
        with contextlib.chdir(self.folder):
            done = CliRunner().invoke(build(), list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done

    def lines(self, name):
        """The whole lines of a JSON-lines file that may still be growing."""
        path = self.folder / name
        whole = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole]

    def rounds(self, run):
        lines = self.lines(f"{run}/metrics.jsonl")
        return lines[-1]["round"] if lines else 0

    @staticmethod
    def wait_for(condition, timeout_s=PATIENCE_S):
        until_s = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < until_s, "it never happened"
            time.sleep(0.02)

    @staticmethod
    def family(process):
        """Every process below this one. The devices come last, in order."""
        return psutil.Process(process.pid).children(recursive=True)

    def wait_until_gone(self, processes, timeout_s=10):
        def gone(process):
            try:
                return process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        self.wait_for(lambda: all(map(gone, processes)), timeout_s)

    @staticmethod
    def free_address():
        """A loopback port whose successor, for the emulated air, is free too.

        Both lie below the ports that the system gives to other tests' outgoing connections.
        """
        while True:
            port = 20_000 + 2 * secrets.randbelow(5000)
            with (
                contextlib.suppress(OSError),
                socket.create_server(("127.0.0.1", port)),
                socket.create_server(("127.0.0.1", port + 1)),
            ):
                return f"127.0.0.1:{port}"

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()
