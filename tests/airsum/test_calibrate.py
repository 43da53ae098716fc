import importlib
import json
from pathlib import Path

import pytest

import airsum
from airsum.calibrate.page import calibration_page
from airsum.calibrate.run import report_of
from calibration.file import read_calibration

SMALL = {
    "array.antennas": 4,
    "task.0.devices": 1,
    "task.1.devices": 1,
    "radio.profile": "shared-clock",
}
SETTINGS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
REAL = {
    **SMALL,
    "radio.driver": "usrp",
    "radio.frequency_hz": 915e6,
    "radio.tx": [{"address": "serial=A", "gain_db": 0, "devices": ["digits/0", "breast-cancer/0"]}],
    "radio.rx": [{"address": "serial=B", "gain_db": 0, "channels": [0, 1, 2, 3]}],
}


@pytest.fixture
def small():
    return airsum.load_experiment(None, SMALL)


def test_the_command_writes_a_file_that_link_uses_and_check_judges(shell):
    figures = json.loads(shell.run("calibrate", "--out", "cal.json", "--json", *SETTINGS).stdout)
    assert figures["bank"] is None
    assert figures["array"]["after"]["phase_deg"] < 1 < figures["array"]["before"]["phase_deg"]
    page = (shell.folder / figures["report"]).read_text()
    assert all(title in page for title in ("Receive array", "Beam pattern", "Drift"))

    used = [*SETTINGS, "--set", "radio.calibration=cal.json"]
    shell.run("link", "--trials", 1, "--length", 500, *used)
    changed = "--set", "radio.impairments.chain_gain_db=6"
    stale = shell.run("calibrate", "--check", *used, *changed, status=1).stdout
    assert "cal.json is stale. Measure again with: --only array" in stale


def test_a_run_refuses_the_file_of_another_bench(small, tmp_path):
    airsum.calibrate(small, tmp_path / "cal.json", only="front-ends")
    used = small.replace({"radio.calibration": tmp_path / "cal.json"})
    assert airsum.check_calibration(used).holds
    with pytest.raises(airsum.InputError, match="serial of rx 0 was"):
        airsum.link(used.replace({"seed": 5}), 1, 100)


def test_a_routine_run_alone_keeps_the_rest_of_the_file(small, tmp_path):
    file = tmp_path / "new/cal.json"
    first = airsum.calibrate(small, file, only=["front-ends"])
    second = airsum.calibrate(small, file, only=["array"], reference=30, source="breast-cancer/0")
    assert read_calibration(file) == second
    assert second.lasting.front_ends == first.lasting.front_ends
    assert (second.lasting.array.reference, second.lasting.array.angle_deg) == (
        "breast-cancer/0",
        30,
    )
    assert list(second.measured) == ["front-ends", "array"]


def test_no_other_file_is_overwritten_unless_forced(small, tmp_path):
    file, options = tmp_path / "cal.json", {"only": ["crystals"]}
    airsum.calibrate(small, file, **options)
    content = file.read_bytes()
    with pytest.raises(airsum.InputError, match=r"serial of rx 0 .* --force"):
        airsum.calibrate(small.replace({"seed": small.seed + 1}), file, **options)
    with pytest.raises(airsum.LinkError):
        airsum.calibrate(small.replace({"channel.snr_db": -40}), file, **options)
    assert file.read_bytes() == content

    for other in (file, report_of(file)):
        other.write_text("my notes")
        with pytest.raises(airsum.InputError, match=other.name):
            airsum.calibrate(small, file, **options)
        assert other.read_text() == "my notes"
    assert airsum.calibrate(small, file, force=True, **options) == read_calibration(file)


def test_the_report_of_a_bank_shows_its_states(small):
    analog = small.replace({"array.mode": "analog", "array.bank": "rough"})
    page = calibration_page(airsum.calibrate(analog, only=["bank"]), 2).html()
    assert "data:image/png" in page
    assert all(title in page for title in ("Phase error of the states", "Beam pattern"))


@pytest.mark.parametrize(
    ("settings", "options", "reason"),
    [
        (SMALL, {"only": ["levles"]}, 'Did you mean "levels"'),
        (SMALL, {"only": ["bank"]}, 'array.mode = "analog"'),
        (SMALL, {"touchstone": "folder"}, 'array.mode = "analog"'),
        (SMALL, {"reference": "air"}, "an angle from -90 to 90"),
        (SMALL, {"spacing_wavelengths": 0.4}, "an angle as --reference"),
        (SMALL, {"source": "digits/9"}, 'Did you mean "digits/0"'),
        (SMALL, {"out": "cal.html"}, "the name of a JSON file"),
        (SMALL, {"twin": "twin.json"}, "the name of a new experiment"),
        (
            SMALL | {"array.mode": "analog"},
            {"twin": "twin.toml"},
            'cannot describe array.mode = "an',
        ),
        (
            SMALL | {"array.mode": "synthetic"},
            {"only": ["array"]},
            "synthetic array has no routine",
        ),
        (SMALL | {"array.mode": "synthetic"}, {"reference": "cable"}, "no receive array"),
        ({"radio.driver": "matrix"}, {}, "there is no radio"),
        (REAL, {"only": ["array"]}, "needs --reference"),
        (REAL, {"reference": "cable"}, "needs `ask`"),
    ],
)
def test_bad_options_are_refused_before_any_radio_opens(monkeypatch, settings, options, reason):
    monkeypatch.delattr(importlib.import_module("airsum.calibrate.run"), "open_rig")
    with pytest.raises(airsum.InputError, match=reason):
        airsum.calibrate(airsum.load_experiment(None, settings), **options)


def test_a_stored_file_of_version_1_still_holds_and_still_helps():
    """The file is never written again: it stands for what users have kept."""
    file = Path(__file__).with_name("stored") / "cal-1.json"
    bench = {"task": [{"data": "digits", "devices": 2}], "uplink.combiner": "optimized", "seed": 0}
    bench |= {"array": {"antennas": 4, "bits": 2, "mode": "analog", "bank": "rough"}}
    experiment = airsum.load_experiment(None, bench | {"radio.profile": "shared-clock"})
    assert airsum.check_calibration(experiment, file).holds
    # On a clear line of sight the bank's errors are nearly all of the link's, and the file gains
    # about 8 dB. In Rayleigh fading at 20 dB, noise and bad draws hide all but 2 dB of that.
    clear = experiment.replace({"channel": {"model": "rician", "k_factor_db": 30, "snr_db": 40}})
    calibrated = clear.replace({"radio.calibration": file})
    assert airsum.link(calibrated, 12, 200).nmse_db < airsum.link(clear, 12, 200).nmse_db - 3
