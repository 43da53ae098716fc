"""The fixture for users, from a project of their own."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
REAL = f"""
import airsum, pytest

def test_real_radios_are_refused(emulated_bench):
    with pytest.raises(airsum.InputError, match="radio.virtual"):
        emulated_bench({str(ROOT / "examples" / "b210-shared-clock.toml")!r})
"""


def test_the_guides_example_passes_in_a_scratch_project(tmp_path):
    guide = (ROOT / "docs" / "bench.md").read_text("utf-8")
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", guide, re.DOTALL):
        (tmp_path / name).write_text(code)
    (tmp_path / "test_real.py").write_text(REAL)
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout
