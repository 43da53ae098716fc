import json

import pytest

import airsum


@pytest.mark.parametrize(
    ("bits", "mapping"), [(1, "real"), (2, "iq"), (3, "real"), ("continuous", "iq")]
)
def test_the_radio_path_meets_the_closed_form(bits, mapping):
    overrides = {"array.antennas": 32, "array.bits": bits, "uplink.mapping": mapping}
    result = airsum.link(airsum.load_experiment(None, overrides), trials=100, length=300)
    assert result.nmse_db == pytest.approx(result.predicted_nmse_db, abs=0.7)


def test_the_command_prints_one_json_line_even_for_the_smallest_bench(shell):
    (shell.folder / "e.toml").write_text('[[task]]\ndata = "digits"\ndevices = 1\n')
    done = shell.run("link", "e.toml", "--set", "array.antennas=1", "--length", 500, "--json")
    result = json.loads(done.stdout)
    assert result["nmse_db"] < -8
    assert 0 < result["airtime_s"] < 0.01
    assert result["wall_s"] > 0


def test_error_free_has_no_error_in_db_and_no_airtime():
    result = airsum.link(airsum.load_experiment(None, ["uplink.combiner=error-free"]), 1, 100)
    assert (result.nmse_db, result.airtime_s) == (None, 0)


def test_far_below_the_noise_the_link_is_reported_lost():
    with pytest.raises(airsum.LinkError, match="rx 0 heard no frame"):
        airsum.link(airsum.load_experiment(None, ["channel.snr_db=-40"]), 5, 100)
