"""Devices in other processes, which the server calls over the control link."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec import structs

from airsum_support.errors import AirsumError, InputError
from airsum_support.events import Event, OnEvent, listed
from airsum_support.shared_memory import WORTH_A_BLOCK_BYTES, Block, publish
from airsum_support.wire import Arrays, Endpoint
from dsp.arrays import Float
from fl_nodes.control import protocol
from fl_nodes.control.registry import Registry
from fl_nodes.schemes.base import Grant
from fl_nodes.settings import Federation
from hw.interfaces import RadioInfo
from hw.link.commands import packed


class RemoteDevices:
    """This is ``Devices`` over ZeroMQ.

    Args:
        receivers: These are the server's own radios. Without any, devices open none either.
        launched: It tells whether the devices' launcher still runs. ``None`` means that they are
            started by hand.
    """

    def __init__(
        self,
        federation: Federation,
        endpoint: Endpoint,
        welcome: protocol.Welcome,
        receivers: Sequence[RadioInfo],
        launched: Callable[[], bool] | None,
        on_event: OnEvent,
    ) -> None:
        layout = federation.layout
        self._federation, self._names, self._task_of = federation, layout.devices, layout.task_of
        self._welcome, self._launched, self._on_event = welcome, launched, on_event
        self.registry = Registry(federation, endpoint, lambda: self._welcome, receivers, on_event)
        self._shares_memory = launched is not None
        self.take_dropped = self.registry.take_dropped

    @property
    def connected(self) -> list[int]:
        return self.registry.connected

    def gather(self) -> None:
        """Wait for all devices. Ones started by hand may be missing, once nobody new arrives."""
        registry, shown, changed_s = self.registry, None, time.monotonic()
        while len(present := registry.connected) < len(self._names):
            if self._launched:
                ended = not self._launched()
                registry.poll(0.02)
                if registry.failure or ended:
                    raise registry.failure or AirsumError(
                        "the device processes ended at their start"
                    )
                continue
            if present != shown:
                shown, changed_s = present, time.monotonic()
                missing = [name for d, name in enumerate(self._names) if d not in present]
                self._on_event(Event("waiting", f"waiting for {', '.join(missing)}"))
            quiet = time.monotonic() > changed_s + self._federation.network.wait_s
            if quiet and not self._federation.short_tasks(present):
                self._on_event(Event("note", f"starting without {listed(missing)}"))
                break
            registry.poll(0.1)
        registry.admit()

    def begin_round(self) -> list[int]:
        registry, wait_s, until_s = self.registry, self._federation.network.wait_s, None
        registry.poll(0)
        joined = registry.admit()
        while len(self._federation.short_tasks(registry.available)) == len(self._federation.task):
            ended = self._launched and not self._launched()
            if until_s is None:
                until_s = time.monotonic() + wait_s
                self._on_event(
                    Event("waiting", f"no task has enough devices; waiting {wait_s:g} s")
                )
            registry.poll(0.1)
            joined += registry.admit()
            if ended or time.monotonic() > until_s:
                cause = f" The last error was: {registry.failure}" if registry.failure else ""
                raise AirsumError(f"no task has enough devices left.{cause}")
        if joined:
            self._on_event(Event("joined", f"{listed(self._names[d] for d in joined)} joined"))
        return joined

    def _call(
        self,
        devices: Sequence[int],
        make: Callable[[int, list[int]], tuple[protocol.Call, Arrays]],
    ) -> list[tuple[list[int], protocol.Answer, Arrays]]:
        before = self.registry.failure
        answers = self.registry.call(devices, make, self._federation.network.deadline_s)
        for note in dict.fromkeys(note for _, answer, _ in answers for note in answer.notes):
            self._on_event(Event("note", note))
        failure = self.registry.failure
        # Every device runs the same scheme, so going on without one would only hide its fault.
        if (
            failure is not before
            and isinstance(failure, InputError)
            and ": scheme " in str(failure)
        ):
            raise failure
        return answers

    def _broadcast(
        self, round: int, devices: Sequence[int], models: Mapping[int, Float]
    ) -> list[tuple[list[int], protocol.Answer, Arrays]]:
        """Have the devices train. Those on this host read large models from one shared copy."""
        blocks: dict[int, Block] = {}
        if self._shares_memory:
            with suppress(OSError):
                large = (t for t, model in models.items() if model.nbytes >= WORTH_A_BLOCK_BYTES)
                blocks = {task: publish(np.asarray(models[task], np.float32)) for task in large}

        def make(call: int, share: list[int]) -> tuple[protocol.Train, Arrays]:
            tasks = sorted({self._task_of[device] for device in share})
            if blocks.keys() >= set(tasks):
                published = [(blocks[task].ticket, models[task].shape) for task in tasks]
                return protocol.Train(call, round, share, published), ()
            return protocol.Train(call, round, share), [models[task] for task in tasks]

        answers = self._call(devices, make)
        unread = [device for share, answer, _ in answers if answer.unread for device in share]
        if not (unread and blocks):
            return answers
        self._shares_memory, read = False, [each for each in answers if not each[1].unread]
        return read + self._broadcast(round, unread, models)

    def train(
        self, round: int, devices: Sequence[int], models: Mapping[int, Float]
    ) -> tuple[list[protocol.Report], dict[int, Float]]:
        reports: list[protocol.Report] = []
        exact: dict[int, Float] = {}
        for share, answer, arrays in self._broadcast(round, devices, models):
            audited = [report.device for report in answer.reports if report.exact]
            shapes = [(self._welcome.lengths[self._task_of[device]],) for device in audited]
            whole = len(arrays) == len(shapes) and shapes == [
                a.shape for a in arrays if a.dtype == np.float32
            ]
            if not whole or [report.device for report in answer.reports] != share:
                self.registry.drop_message()
                continue
            reports += answer.reports
            exact |= dict(zip(audited, arrays, strict=True))
        return reports, exact

    def _grant(
        self, kind: type[protocol.Encode | protocol.Collect], grants: Sequence[Grant]
    ) -> list[tuple[protocol.Answer, Arrays]]:
        granted = {
            g.device: protocol.Granted(
                g.device, packed(np.ravel(g.gain) + 0j), list(map(float, g.numbers))
            )
            for g in grants
        }
        answers = []
        for share, answer, arrays in self._call(
            list(granted), lambda call, share: (kind(call, [granted[d] for d in share]), ())
        ):
            vectors = [array for array in arrays if array.ndim == 1 and array.dtype == np.float32]
            wanted = len(answer.encoded) if kind is protocol.Collect else 0
            if len(vectors) == len(arrays) == wanted and {e.device for e in answer.encoded} <= set(
                share
            ):
                answers.append((answer, arrays))
            else:
                self.registry.drop_message()
        return answers

    def encode(self, grants: Sequence[Grant]) -> list[protocol.Encoded]:
        return [one for answer, _ in self._grant(protocol.Encode, grants) for one in answer.encoded]

    def collect(self, grants: Sequence[Grant]) -> dict[int, Float]:
        return {
            one.device: array
            for answer, arrays in self._grant(protocol.Collect, grants)
            for one, array in zip(answer.encoded, arrays, strict=True)
        }

    def settle(self, trained: Sequence[int], delivered: Sequence[int]) -> None:
        arrived = set(delivered)
        self.registry.notify(
            trained, lambda share: protocol.Settle([d for d in share if d in arrived])
        )

    def save(self, round: int) -> list[int]:
        saved_round, stateful = self._welcome.saved_round, set(self._welcome.stateful)
        for share, answer, _ in self._call(
            self.connected, lambda call, _: (protocol.Save(call, round, saved_round), ())
        ):
            stateful = stateful | set(share) if answer.stored else stateful - set(share)
        self._welcome = structs.replace(self._welcome, saved_round=round, stateful=sorted(stateful))
        return self._welcome.stateful
