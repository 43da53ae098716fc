"""Arrays that go between processes through memory, and through the socket where they cannot."""

import os

import numpy as np
import pytest

import airsum
from airsum_support import shared_memory
from airsum_support.shared_memory import Borrower, Lender, Ticket, publish, read_published
from fl_nodes.control import remote

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="it needs Linux")


def test_a_block_is_lent_again_only_when_its_array_is_let_go():
    lender, shape = Lender(), (2, 1000)
    first = lender.lend(shape)
    Borrower().open(first, shape)[:] = 1j
    held = lender.filled()[0, :5]
    assert (held == 1j).all()
    assert lender.lend(shape).name != first.name
    del held
    assert lender.lend(shape) == first


def test_a_ticket_to_any_other_file_is_not_opened(tmp_path):
    with (tmp_path / "mine").open("wb") as file:
        file.truncate(800)
        ticket = Ticket(os.getpid(), file.fileno(), "mine")
        assert Borrower().open(ticket, (1, 100)) is None and read_published(ticket, (9,)) is None


def test_a_reader_changes_only_its_own_copy_and_outlasts_the_block():
    values = np.arange(12, dtype=np.float32).reshape(3, 4).T
    block = publish(values)
    ticket = block.ticket
    read_published(ticket, values.shape)[:] = 0
    kept = read_published(ticket, values.shape)
    del block
    assert (kept == values).all() and read_published(ticket, values.shape) is None


@pytest.mark.parametrize("readable", [True, False])
def test_large_vectors_reach_their_devices_whether_or_not_they_can_share_memory(
    monkeypatch, readable
):
    blocks = []

    def published(array):
        blocks.append(block := publish(array))
        if not readable:
            block.ticket = Ticket(os.getpid(), block.ticket.descriptor, "another")
        return block

    monkeypatch.setattr(remote, "publish", published)
    shape = 2, 8, shared_memory.WORTH_A_BLOCK_BYTES // 16
    vectors = np.random.default_rng(0).normal(size=shape)
    experiment = airsum.load_experiment(None, {"uplink.combiner": "error-free"})
    estimates = airsum.link(experiment, vectors=vectors).estimates
    np.testing.assert_allclose(estimates, vectors.reshape(2, 2, 4, -1).mean(axis=2), atol=1e-5)
    assert len(blocks) == (4 if readable else 2)  # a host that cannot share is not asked again
