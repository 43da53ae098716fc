import csv
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

import airsum
from airsum.cli import build
from airsum.sweep import execute, inputs, job, plan
from airsum.sweep.arguments import parse_axes, parse_cases
from airsum.sweep.job import Job, Outcome
from airsum.sweep.page import sweep_page
from airsum.sweep.results import PointResult, SweepResult, mean_and_interval
from airsum.sweep.store import Store
from airsum_support.locks import hold
from dsp.combiners import BUILT_IN

SMALL = {"array.antennas": 4, "task.0.devices": 1, "task.1.devices": 1, "radio.driver": "matrix"}
SMALL |= {"seed": 0}
SIZE = {"trials": 2, "length": 200}
COMBINERS = """
import os
from dsp.combiners import BUILT_IN
from names import NAME

def good():
    return BUILT_IN[NAME]

def crash():
    os._exit(7)
"""


def points(vary=None, settings=None, seeds=None, kind="link", size=(2, 200)):
    return plan.plan(None, settings or {}, vary or {}, seeds, kind, size)


def figures(result):
    return [{key: row[key] for key in row if key not in ("wall_s", "point")} for row in result.rows]


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "names.py").write_text("NAME = 'sum-phase'")
    (tmp_path / "code" / "mine.py").write_text(COMBINERS)
    return tmp_path / "code" / "mine.py"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    arguments = None, {"array.bits": [1, 3]}, tmp_path_factory.mktemp("sweep")
    return airsum.sweep(*arguments, seeds=2, overrides=SMALL, workers=2, formats="png", **SIZE)


def test_a_sweep_gives_what_link_gives_in_one_tidy_table(swept):
    direct = airsum.link(airsum.load_experiment(None, SMALL | {"seed": 1}), **SIZE)
    assert swept.rows[3]["nmse_db"] == pytest.approx(direct.nmse_db, abs=1e-6)
    with (swept.folder / "sweep.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["array.bits"] + row["seed"] for row in rows] == ["10", "11", "30", "31"]
    assert [float(row["nmse_db"]) for row in rows] == swept.column("nmse_db").tolist()
    first = swept.summary[0]
    assert first["seeds"] == 2
    assert first["nmse_db_low"] < first["nmse_db"] < first["nmse_db_high"]
    assert (swept.folder / "nmse_db.png").read_bytes().startswith(b"\x89PNG")
    assert 'class="bars"' in (swept.folder / "report.html").read_text()


def test_finished_points_are_kept_and_one_worker_gives_the_same(swept, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "this_build", lambda: swept.points[0].point.job.build)
    out = shutil.copytree(swept.folder, tmp_path / "out")
    files = [out / "points" / f"{result.point.job.name}.json" for result in swept.points]
    files[0].unlink()
    files[2].write_text('{"format": 1, "job": {"ki')
    shutil.copy(files[1], files[3])
    arguments = None, {"array.bits": [1, 3]}, out
    again = airsum.sweep(*arguments, seeds=2, overrides=SMALL, workers=1, formats=[], **SIZE)
    assert [result.reused for result in again.points] == [False, True, False, False]
    assert figures(again) == figures(swept)
    files[0].write_text('{"format": 2}')
    with pytest.raises(airsum.InputError, match="point format 2"):
        airsum.sweep(*arguments, overrides=SMALL, **SIZE)


def test_anything_that_a_result_depends_on_makes_another_point(plugin, monkeypatch):
    def name(settings=None, **options):
        settings = {"uplink.combiner": f"{plugin}:good"} | (settings or {})
        return points(settings=settings, **options)[0].job.name

    names = [name(), name({"seed": 99}), name({"channel.snr_db": 3}), name(size=(3, 200))]
    names.append(name(kind="run", size=None))
    (plugin.parent / "unrelated.py").write_text("")
    assert name({"channel.snr_db": 20.0}) == names[0]
    for file in (plugin, plugin.with_name("names.py")):
        file.write_text(file.read_text() + "\nedited = 1")
        names.append(name())
    source = plugin.parent / "dsp" / "frame.py"
    source.parent.mkdir()
    monkeypatch.setattr(inputs, "__file__", str(plugin.parent / "airsum/sweeping/inputs.py"))
    for text in ("a = 1", "a = 2"):
        source.write_text(text)
        names.append(name())
    assert len(set(names)) == 9


def test_a_file_that_changes_during_a_sweep_fails_its_point(plugin):
    (point,) = points(settings={"uplink.combiner": f"{plugin}:good"})
    plugin.write_text("")
    with pytest.raises(airsum.AirsumError, match="not as it was when the sweep began"):
        job.perform(point.job, plugin.parent)


def test_a_crash_costs_one_point(plugin, tmp_path):
    arguments = ["sweep", "--vary", f"uplink.combiner={plugin}:crash,{plugin}:good", "--json"]
    arguments += [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
    arguments += ["--trials", "1", "--length", "9", "--workers", "1", "--out", str(tmp_path / "o")]
    result = CliRunner().invoke(build(), arguments)
    assert "1 of 2 points failed" in str(result.exception)
    crashed, good = map(json.loads, result.stdout.splitlines())
    assert "status 7" in crashed["error"]
    assert good["error"] is None and math.isfinite(good["nmse_db"])
    assert len(list((tmp_path / "o" / "points").iterdir())) == 1
    assert "status 7" in (tmp_path / "o" / "sweep.csv").read_text()


def test_a_sweep_of_runs_draws_each_cost_and_says_what_went_wrong(tmp_path):
    shared = {"radio.driver": "matrix", "rounds": 4, "task": [{"data": "digits", "devices": 3}]}
    cases = {
        "sound": {},
        "too fast": {"task.0.learning_rate": 100},
        "one far off": {"channel.path_loss_db": [0, 0, 80]},
    }
    with pytest.warns(UserWarning, match="too fast.*diverged"):
        result = airsum.sweep(
            out=tmp_path, job="run", cases=cases, overrides=shared, seeds=2, workers=1, formats=[]
        )
    sound, fast, far = result.summary
    assert (sound["left_out"], sound["problems"], far["left_out"], fast["problems"]) == (0, 0, 4, 2)
    page = (tmp_path / "report.html").read_text()
    assert "task.0.learning_rate" in page and "Devices left out" in page
    runs = [airsum.load_run(point.folder).tasks["digits"] for point in result.points[:2]]
    for cost in "airtime", "energy":
        with (tmp_path / f"accuracy-by-{cost}-digits.csv").open(newline="") as file:
            *_, last = (row[1:] for row in csv.reader(file) if row[0] == "sound")
        spent = np.mean([run.column(f"{cost}_s").sum() for run in runs])
        low, high = sorted(run.accuracy[-1] for run in runs)
        assert list(map(float, last)) == pytest.approx([spent, (low + high) / 2, low, high])


def test_python_objects_can_be_varied(tmp_path):
    vary = {"uplink.combiner": [lambda n=n: BUILT_IN[n] for n in ("sum-phase", "zero-forcing")]}
    result = airsum.sweep(None, vary, tmp_path, overrides=SMALL, workers=1, formats=[], **SIZE)
    assert result.column("uplink.combiner").tolist() == ["lambda 1", "lambda 2"]
    assert result.rows[1]["nmse_db"] < result.rows[0]["nmse_db"] - 5
    with pytest.raises(airsum.InputError, match="cannot be sent to a cluster"):
        airsum.sweep(None, vary, tmp_path, scheduler="never contacted")


def test_a_failed_run_is_set_aside(tmp_path):
    store, work = Store(tmp_path), points(kind="run", size=None)[0].job
    for number in (1, 2):
        store.run_folder(work).mkdir(parents=True)
        assert f"-failed-{number}" in store.keep(work, Outcome(error="no")).error
    assert not store.run_folder(work).exists()
    assert store.find(work) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"vary": {"array.antennas": [4, 5]}}, "with array.antennas=5"),
        ({"vary": {"array.bit": [1]}}, 'Did you mean "bits"'),
        ({"vary": {"array.bits": []}}, "at least one value"),
        ({"vary": {"array.bits": "12"}}, "needs a list"),
        ({"vary": {"channel.snr_db": [1, 1.0]}}, "the same experiment"),
        ({"vary": {"seed": [1, 2]}, "seeds": 2}, "not both"),
        ({"vary": {"channel.k_factor_db": [0, 9]}}, "k_factor_db has no effect.*rician"),
        ({"vary": {"rounds": [1, 2]}}, "rounds has no effect"),
        ({"cases": {"a": {"array.bank": "rough"}}}, "with case=a: array.bank has no effect"),
        ({"vary": {"rounds": [1]}, "overrides": ["rounds=2"]}, "both set and varied"),
        ({"vary": {"rounds": range(1, 200)}, "seeds": 100}, "the limit is 10,000"),
        ({"vary": {"task.0.data": ["digits", "no.csv"]}, "job": "run"}, "cannot read .*no.csv"),
        ({"vary": {"uplink.combiner": ["nowhere:make"]}}, "no module nowhere"),
        ({"cases": {"odd": {"array.antennas": 5}}}, "with case=odd"),
        ({"cases": {"a": {}, "b": {"array.bits": 3}}}, "the same experiment"),
        ({"cases": {"a": {"rounds": 2}}, "vary": {"rounds": [1]}}, "both set and varied"),
        ({"cases": ["a"]}, "gives each name its settings"),
        ({"job": "run", "target": 90}, "from 0 to 1"),
        ({"target": 0.9}, "trains nothing"),
        ({"seeds": 0}, "seeds must be"),
        ({"trials": 0}, "trials must be"),
        ({"workers": 0}, "workers must be"),
        ({"job": "study"}, "link or run"),
        ({"job": "run", "trials": 3}, "are for link"),
        ({"scheduler": "x", "workers": 2}, "brings its own"),
        ({"scheduler": "x", "job": "run", "overrides": ["record=true"]}, "too large"),
    ],
)
def test_a_bad_point_stops_the_sweep_before_it_starts(tmp_path, arguments, cause):
    with pytest.raises(airsum.InputError, match=cause):
        airsum.sweep(out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_a_folder_in_other_use_is_refused(tmp_path):
    with hold(tmp_path, "sweep"), pytest.raises(airsum.InputError, match="in use"):
        airsum.sweep(out=tmp_path)
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(airsum.InputError, match="did not write it"):
        airsum.sweep(out=tmp_path)


def test_values_are_split_at_commas_outside_brackets_and_quotes():
    axes = parse_axes(["a=1, 2.5,continuous,true", 'b=[1,2],[3, 4],"x,y"'])
    assert axes == {"a": [1, 2.5, "continuous", True], "b": [[1, 2], [3, 4], "x,y"]}
    for texts in (["a"], ["a=1,,2"], ["a=[1,2"], ["=1"], ["a=1", "a=2"]):
        with pytest.raises(airsum.InputError, match="--vary"):
            parse_axes(texts)


def test_a_setting_may_be_varied_if_some_point_uses_it():
    assert (
        len(points({"channel.model": ["rayleigh", "rician"], "channel.k_factor_db": [0, 9]})) == 4
    )


def test_a_case_is_a_name_with_several_settings():
    cases = parse_cases(["as is", 'ours, b=1: a=x.py:f, b=[1,2],c="u,v"'])
    assert cases == {"as is": {}, "ours, b=1": {"a": "x.py:f", "b": [1, 2], "c": "u,v"}}
    for texts in (["a=1,b=2"], [":a=1"], ["n:a"], ["n:a=[1,2"], ["n:a=1", "n:a=2"]):
        with pytest.raises(airsum.InputError, match="--case"):
            parse_cases(texts)
    cases = {"as is": {}, "coarse": {"array.bits": 1, "array.antennas": 8}}
    found = plan.plan(None, {"array.bits": 2}, {"channel.snr_db": [0, 9]}, 1, "link", (1, 9), cases)
    assert [
        (p.values["case"], e.array.bits, e.array.antennas, e.channel.snr_db)
        for p in found
        for e in [p.job.experiment]
    ] == [("as is", 2, 64, 0), ("as is", 2, 64, 9), ("coarse", 1, 8, 0), ("coarse", 1, 8, 9)]


def test_the_cost_of_a_target_needs_every_seed_and_intervals_stop_at_one():
    def result(point, accuracy):
        curves = {"accuracy": accuracy, "loss": [1] * 3, "airtime_s": [1, 2, 4]}
        outcome = Outcome([{"task": "t", "accuracy": accuracy[-1]}], {"t": curves})
        return PointResult(point, outcome, False, None, 1, 1)

    each = points(seeds=2, kind="run", size=None)
    results = list(map(result, each, [[0.5, 0.9, 0.99], [0.5, 0.6, 0.92]]))
    both, one = SweepResult(Path(), results, [0.9, 0.95]).to_target
    assert [both[f"airtime_s{end}"] for end in ("", "_least", "_most")] == [5, 3, 7]
    assert (both["rounds"], one["reached"], one["airtime_s"]) == (2.5, 1, None)
    assert SweepResult(Path(), results).to_target[0]["target"] == 0.9
    assert SweepResult(Path(), results).summary[0]["accuracy_high"] == 1


def test_stored_points_of_version_1_open_whole(tmp_path):
    out = shutil.copytree(Path(__file__).with_name("stored") / "sweep-1", tmp_path / "out")
    kinds = []
    for file in (out / "points").iterdir():
        record = json.loads(file.read_text())
        stored = msgspec.convert(record["job"], Job)
        outcome = Store(out).find(stored)
        assert msgspec.to_builtins(outcome) == record["outcome"]
        result = SweepResult(
            out, [PointResult(plan.Point({}, 0, stored), outcome, True, None, 1, 1)]
        )
        assert result.summary[0]["nmse_db"] == pytest.approx(outcome.rows[0]["nmse_db"])
        assert ("Accuracy by round" in sweep_page(result).html()) == (stored.kind == "run")
        kinds.append(stored.kind)
    assert sorted(kinds) == ["link", "run"]


def test_seeds_count_from_the_experiments_own_or_are_listed():
    assert [point.seed for point in points(settings={"seed": 5}, seeds=2)] == [5, 6]
    assert [point.seed for point in points({"seed": np.array([9, 4])})] == [9, 4]


def test_means_have_student_intervals_and_decibels_average_as_powers():
    assert mean_and_interval([1, 2, 3]) == pytest.approx((2, -0.4841, 4.4841), abs=1e-4)
    assert mean_and_interval([0, 10], decibels=True)[0] == pytest.approx(10 * math.log10(5.5))
    assert mean_and_interval([4]) == (4, None, None)
    assert mean_and_interval([4, None]) == (None, None, None)


def test_points_on_radios_run_last_on_one_local_worker(tmp_path, monkeypatch):
    used = []

    def do(worker, work, _):
        used.append((work.needs_radios, worker))
        return Outcome([{"nmse_db": 0.0}])

    monkeypatch.setattr(execute.Worker, "do", do)
    radios = points(settings=SMALL | {"radio.driver": "usrp", "radio.virtual": True}, seeds=4)
    execute.execute([*radios, *points(seeds=2)], Store(tmp_path / "a"), 4, None, None)
    assert [needs for needs, _ in used] == [False] * 2 + [True] * 4
    assert len({worker for _, worker in used[2:]}) == 1
    execute.execute(radios, Store(tmp_path / "b"), 4, "never contacted", None)
    assert len(used) == 10


def test_an_interrupt_keeps_finished_points_and_ends_every_process(tmp_path):
    command = [Path(sys.executable).with_name("airsum"), "sweep", "--seeds", "50", "--workers", "1"]
    command += ["--trials", "1", "--length", "9", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"[1/50]")
        children = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, signal.SIGTERM)
        assert b"Stopped" in process.communicate(timeout=60)[1]
    assert children and not psutil.wait_procs(children, 30)[1]
    assert 1 <= len(list((tmp_path / "points").iterdir())) < 50


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster.scheduler_address


def test_a_cluster_gives_the_same_results(swept, scheduler, tmp_path):
    arguments = None, {"array.bits": [1, 3]}, tmp_path
    result = airsum.sweep(*arguments, overrides=SMALL, scheduler=scheduler, formats=[], **SIZE)
    assert figures(result) == figures(swept)[::2]


def test_workers_need_not_see_the_files(scheduler, plugin, tmp_path, monkeypatch):
    from distributed import Client

    data, rng = plugin.with_name("data.npz"), np.random.default_rng(0)
    np.savez(data, x=rng.normal(size=(40, 3)), label=np.arange(40) % 2)
    submit = Client.submit

    def submit_without_the_files(*arguments, **options):
        shutil.rmtree(plugin.parent)
        return submit(*arguments, **options)

    monkeypatch.setattr(Client, "submit", submit_without_the_files)
    settings = {"rounds": 2, "task": [{"name": "own", "data": str(data), "devices": 1}]}
    settings["uplink.combiner"] = f"{plugin}:good"
    out = tmp_path / "out"
    result = airsum.sweep(out=out, job="run", overrides=settings, scheduler=scheduler, formats=[])
    assert not result.failures
    run = airsum.load_run(result.points[0].folder)
    assert run.experiment.task[0].data == str(data)
    assert result.rows[0]["loss"] == run.tasks["own"].loss[-1]
    assert run.model("own") and (run.folder / "report.html").exists()
    assert "Loss by round" in (out / "report.html").read_text()


def test_a_worker_with_another_airsum_is_refused(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "code_digest", lambda: "edited")
    with pytest.warns(UserWarning, match="the worker has airsum"):
        result = airsum.sweep(out=tmp_path, scheduler=scheduler)
    assert len(result.failures) == 1
