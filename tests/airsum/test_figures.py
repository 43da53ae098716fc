import matplotlib
import pytest

from airsum.figures import figure_bytes, new_figure, save_figure


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml")])
def test_text_that_is_broken_mathtext_is_drawn_as_it_is(tmp_path, kind, start):
    with new_figure() as figure:
        axes = figure.subplots()
        axes.plot([1, 2], label=r"$\nope{$")
        axes.legend()
        save_figure(figure, tmp_path / f"plot.{kind}")
    assert (tmp_path / f"plot.{kind}").read_bytes().startswith(start)
    assert matplotlib.rcParams["text.parse_math"]


@pytest.mark.parametrize("values", [[0.001, 10], [0.2, 0.6]])
def test_logarithmic_ticks_are_plain_numbers(values):
    with new_figure() as figure:
        axes = figure.subplots()
        axes.semilogy(values)
        figure_bytes(figure)
        labels = [label.get_text() for label in axes.get_yticklabels(which="both")]
    assert any(labels)
    assert not any("$" in label for label in labels)
