"""The manual and the examples, as a user would run them.

``sh`` and ``python`` blocks are run, page by page. A ``python`` block that begins with a file name
is saved under it. ``bash`` blocks need hardware, other hosts or many minutes, and are only parsed.
Without ``--long``, plain commands run in the test's process, which has the libraries loaded.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import airsum
from airsum import cli
from airsum.experiment import setting_keys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/**/*.toml"))
ALWAYS_RUN = "quick-start.md", "python.md", "recording.md", "bench.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if {"sh", "python"} & dict(blocks(p)).keys()], ids=lambda p: p.name
)
def test_a_page_runs(page, tmp_path, request, monkeypatch, long):
    if page.name not in ALWAYS_RUN and not long:
        pytest.skip("needs --long")
    if any("plutos.toml" in code for _, code in blocks(page)):
        request.getfixturevalue("adi")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    commands = []
    for language, code in blocks(page):
        if language == "python" and (named := re.match(r"# (\w+\.py)\n", code)):
            (tmp_path / named[1]).write_text(code)
            commands += [["pytest", named[1]]] * named[1].startswith("test_")
        elif language in ("sh", "python") and not code.endswith("...\n"):
            commands.append(["bash", "-ec", code] if language == "sh" else ["python", "-c", code])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for command in commands:
        lines = command[-1].replace("\\\n", "").splitlines()
        if not long and command[0] == "python":
            exec(command[-1], {"__name__": "__main__"})
        elif not long and all(re.fullmatch(r"airsum [^|&;<>*$`]*", line) for line in lines):
            for line in lines:
                words = shlex.split(line, comments=True)[1:]
                done = CliRunner().invoke(cli.build(), words, catch_exceptions=False)
                assert done.exit_code == 0, f"{line}\n{done.output}"
        else:
            done = subprocess.run(
                command, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


@each_page
def test_its_commands_and_settings_exist(page):
    commands, keys = typer.main.get_command(cli.build()).commands, set(setting_keys())
    for language, code in blocks(page):
        if language == "toml":
            assert tomllib.loads(code)
        for line in re.findall(r"^airsum (.*)", code.replace("\\\n", ""), re.MULTILINE):
            name, *words = shlex.split(line, comments=True)
            options = {option for parameter in commands[name].params for option in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= options
            named = re.findall(r"--(?:set|vary) ([\w.]+)=", line)
            assert {re.sub(r"\.\d+\.", ".0.", key) for key in named} <= keys


@each_page
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_command_and_page_is_mentioned():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    names = {key.rpartition(".")[2] for key in setting_keys()}
    assert not [name for name in names if not re.search(rf"[`.\n]{name}\b", manual)]
    assert not [name for name in cli.COMMANDS if f"airsum {name}" not in manual]
    assert not [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()]


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: str(file.relative_to(ROOT)))
def test_an_example_trains_on_virtual_radios(file, tmp_path, request, missing_driver, long):
    """Without ``--long`` its radios carry test vectors, and its tasks train on the matrix."""
    experiment = airsum.load_experiment(file, {"radio.virtual": True, "rounds": 3})
    if experiment.radio.driver == "pluto":
        request.getfixturevalue("adi")
    if experiment.task[0].data == "fashion-mnist":
        if not Path("/usr/share/datasets/fashion-mnist").exists():
            missing_driver("install Debian's dataset-fashion-mnist")
        experiment = experiment.replace({"rounds": 2, "task.0.local_steps": 5})
    if not long:
        if experiment.radio.has_virtual_radios or experiment.layout.synthetic:
            link = airsum.link(experiment, trials=1, length=200)
            assert (link.lost, link.left_out) == (0, 0)
        array = {"antennas": experiment.array.antennas, "bits": experiment.array.bits}
        on_matrix = {"radio": {"driver": "matrix"}, "array": array, "rounds": 4 * experiment.rounds}
        experiment = experiment.replace(on_matrix)
    run = airsum.run(experiment, tmp_path, report=False)
    for task, settings in zip(run.tasks.values(), experiment.task, strict=True):
        scheduled = 1 if file.parent.name == "own-scheme" else 0
        assert (task.left_out == scheduled).all()
        assert (task.devices == (settings.devices_per_round or settings.devices) - scheduled).all()
        assert task.loss[-1] < task.loss[0]


def test_the_notebook_runs(tmp_path, adi):
    import nbclient
    import nbformat

    book = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    check = """
        steered, frozen = (runs[k].tasks["digits"] for k in ("sum-phase", "frozen"))
        assert steered.accuracy[-5:].mean() > 0.8 and not runs["sum-phase"].problems
        assert steered.pooled_nmse_db < frozen.pooled_nmse_db - 3 and runs["frozen"].problems
        assert all(abs(link.nmse_db - link.predicted_nmse_db) < 1.5 for link in links)
        assert abs(on_pluto.tasks["digits"].loss[-1] / steered.loss[3] - 1) < 0.15
        assert "synthetic" in " ".join(on_pluto.notes)
    """
    book.cells.append(nbformat.v4.new_code_cell(textwrap.dedent(check)))
    nbclient.execute(book, cwd=str(tmp_path), timeout=None, startup_timeout=300)
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
