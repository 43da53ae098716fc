import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import sigmf

import airsum
from hw.channel.model import ChannelModel
from hw.channel.settings import ChannelSettings

RECORD = {"rounds": 5, "record": True, "array.antennas": 16}


def record(folder, overrides):
    estimates = {}
    experiment = airsum.load_experiment(None, RECORD | overrides)
    airsum.run(
        experiment,
        folder,
        on_round=lambda p: estimates.update({p.round: p.estimates}),
        report=False,
    )
    return SimpleNamespace(folder=folder, estimates=estimates, run=airsum.load_run(folder))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    fault = {"kind": "silent", "round": 3}
    overrides = {"radio.profile": "free-running", "radio.fault": [fault]}
    return record(tmp_path_factory.mktemp("recorded"), overrides)


def test_the_cost_is_stated_first_and_the_recordings_are_valid_sigmf(recorded):
    stated = next(event for event in recorded.run.events if event.kind != "note")
    assert (stated.round, stated.kind) == (0, "recording")
    stated_mb = float(stated.message.partition(" MB in all")[0].split()[-1])
    files = list((recorded.folder / "recordings").iterdir())
    assert sum(path.stat().st_size for path in files) / 1e6 == pytest.approx(stated_mb, rel=0.2)
    assert len(files) == 15
    recording = sigmf.sigmffile.fromfile(recorded.folder / "recordings/round-000002.sigmf-meta")
    recording.validate()
    (note,), power = recording.get_annotations(), np.abs(recording.read_samples()) ** 2
    start, count = note["core:sample_start"], note["core:sample_count"]
    assert power.shape[1] == 16
    assert power[start : start + count, 0].mean() > 20 * power[: start - 20, 0].mean()


def test_unchanged_it_gives_the_runs_own_estimates(recorded):
    replayed = {}
    result = airsum.replay(recorded.folder, on_round=replayed.__setitem__)
    np.testing.assert_equal(replayed, recorded.estimates)
    assert result.nmse_db == pytest.approx(recorded.run.pooled_nmse_db)


def test_other_settings_gain_or_lose_what_theory_says(recorded, shell):
    def mean_db(*overrides):
        """Round 3 lacks a device, which no receiver can make up for."""
        result = airsum.replay(recorded.folder, overrides)
        return 10 * np.log10(np.delete(result.errors / result.powers, 2, axis=0)).mean()

    done = shell.call("replay", recorded.folder, "--set", "array.bits=1", "--json")
    assert json.loads(done.stdout)["difference_db"] > -15
    as_run, optimized = mean_db(), "uplink.combiner=optimized"
    assert mean_db("array.antennas=4") > as_run + 1.5
    assert mean_db(optimized, "array.bits=1") > mean_db(optimized) + 2
    assert mean_db("uplink.combiner=zero-forcing") < as_run - 8


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("channel.snr_db=3", "can change only"),
        ("array.antennas=32", "only 16 were recorded"),
        ("uplink.combiner=error-free", "no weights"),
    ],
)
def test_what_a_recording_cannot_answer_is_refused(recorded, override, message):
    with pytest.raises(airsum.InputError, match=message):
        airsum.replay(recorded.folder, [override])


def test_damaged_samples_are_refused(recorded, tmp_path):
    folder = shutil.copytree(recorded.folder, tmp_path / "run")
    with (folder / "recordings/round-000001.sigmf-data").open("r+b") as file:
        file.write(b"junk")
    with pytest.raises(airsum.InputError, match="round-000001"):
        airsum.replay(folder)


def test_analog_mode_replays_and_exports_the_channels_that_the_emulator_drew(tmp_path):
    recorded = record(tmp_path / "run", {"array.mode": "analog", "rounds": 2})
    result = airsum.replay(recorded.folder)
    assert result.difference_db is None
    with pytest.raises(airsum.InputError, match="capture"):
        airsum.replay(recorded.folder, ["array.bits=1"])
    experiment = recorded.run.experiment
    true = ChannelModel(experiment.channel, 16, 8, 1e6, experiment.seed).draw(2).paths[0, 0].T
    rows = result.channels[8:]
    norms = np.linalg.norm(rows, axis=1) * np.linalg.norm(true, axis=1)
    assert (np.abs(np.sum(rows * true.conj(), axis=1)) / norms).min() > 0.99
    result.save_channels(tmp_path / "h.npy")
    assert airsum.study(antennas=16, draws=20, channel_file=tmp_path / "h.npy")[0].nmse_db < 5


def test_it_stops_before_the_disk_fills_and_resumes(tmp_path, monkeypatch):
    def fill_up(progress):
        if progress.round == 2:
            monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000_000))

    experiment = airsum.load_experiment(None, RECORD)
    with pytest.raises(airsum.AirsumError, match="stopped after round 2"):
        airsum.run(experiment, tmp_path, on_round=fill_up, report=False)
    monkeypatch.undo()
    airsum.run(experiment, tmp_path, resume=True, report=False)
    result = airsum.replay(tmp_path)
    assert (result.rounds.tolist(), result.difference_db) == ([1, 2, 3, 4, 5], None)


@pytest.mark.parametrize("scheme", ["joint", "inversion", "one-bit", "energy"])
def test_a_scheme_with_soundings_and_turns_replays_to_the_bit(tmp_path, scheme):
    tasks = [{"name": name, "data": "digits", "devices": 2, "model": "linear"} for name in "ab"]
    settings = {"uplink.scheme": scheme, "task": tasks, "rounds": 2, "array.antennas": 4}
    settings["radio.fault"] = [{"kind": "silent", "round": 2}, {"kind": "late", "count": 2}]
    recorded, replayed = record(tmp_path, settings), {}
    airsum.replay(tmp_path, on_round=replayed.__setitem__)
    np.testing.assert_equal(replayed, recorded.estimates)
    assert sum(task.column("left_out")[1] for task in recorded.run.tasks.values()) >= 1
    with pytest.raises(airsum.InputError, match=r"uplink\.combiner"):
        airsum.replay(tmp_path, ["uplink.combiner=optimized"])


def test_a_room_is_exported_by_band_and_reads_back(tmp_path):
    room = {"channel.model": "tgn-d", "radio.sample_rate_hz": 20e6, "rounds": 2}
    result = airsum.replay(record(tmp_path / "run", room).folder)
    assert result.difference_db is None
    result.save_channels(tmp_path / "room.npz")
    settings = ChannelSettings(model="measured", file=str(tmp_path / "room.npz"), in_order=True)
    frequencies = result.frequencies_hz / 20e6
    response = ChannelModel(settings, 16, 8, 20e6, 0).draw(0).response(frequencies).T
    assert len(frequencies) >= 16
    read, saved = response[0], result.channels[0]  # a file's common delay is not kept
    alike = np.abs(np.sum(read.conj() * saved, axis=0))
    assert (alike / np.linalg.norm(read, axis=0) / np.linalg.norm(saved, axis=0)).min() > 0.95


def test_another_tools_capture_is_pointed_to_the_page_that_reads_it(tmp_path):
    (tmp_path / "other.sigmf-meta").write_text("{}")
    for path in tmp_path, tmp_path / "other.sigmf-meta":
        with pytest.raises(airsum.InputError, match="On any capture"):
            airsum.replay(path)
