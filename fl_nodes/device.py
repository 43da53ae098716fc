"""The process behind one transmitting radio, which serves that radio's devices."""

import secrets
import time
import traceback
from collections.abc import Callable

from airsum_support.errors import AirsumError, InputError, RadioError
from airsum_support.shared_memory import read_published
from airsum_support.wire import Arrays, Caller, Endpoint, Malformed, OtherVersion
from dsp.spreading import symbols_of
from fl_nodes.combiners import ERROR_FREE
from fl_nodes.control import protocol
from fl_nodes.device_group import DeviceGroup, Host
from fl_nodes.schemes.base import Grant
from fl_nodes.settings import Federation
from hw.bench import open_transmitter
from hw.layout import RadioPlan
from hw.link.commands import unpacked
from hw.link.senders import Sender, make_sender

_REOPEN_S = 3.0
_HANG_UPS_TO_TELL = 3
_KEYS = "does not accept this device's keys. Both sides need --keys, made by one `airsum keys`."


class DeviceProcess:
    """It acts on its own copy of the experiment. The server sends it numbers, never code or paths.

    Args:
        air: Where the emulated air is, if the radio is emulated.
    """

    def __init__(
        self,
        federation: Federation,
        plan: RadioPlan,
        air: Endpoint | None,
        host: Host | None = None,
    ) -> None:
        self._federation, self._layout = federation, federation.layout
        self._plan, self._air, self._host = plan, air, host or Host()
        self._hello = protocol.Hello(plan.index, secrets.token_hex(8), federation.fingerprint())
        # An emulated radio, or one that also receives, lives in the server's process.
        self._at_server = federation.radio.on_air_emulator or plan.duplex
        self._sender: Sender | None = None
        self._group: DeviceGroup | None = None
        self._server_instance = ""
        self._connected, self._has_joined, self._hang_ups = False, False, 0
        self._launched = False

    def serve(self, server: Endpoint, say: Callable[[str], None]) -> None:
        """Work for the server until it says that the experiment is complete.

        Without a server it stays silent and waits. An error goes to the server and is raised.
        """
        caller: Caller[protocol.ToDevice] = Caller(server, protocol.ToDevice)
        # Only a server that started this process has a token, and may name memory for it to read.
        linger_s, self._launched = 0.0, bool(server.credentials.token)
        try:
            if not self._at_server and self._federation.uplink.scheme_name != ERROR_FREE:
                self._open_radio()  # which silences whatever a killed process left on
            say(f"waiting for the server at {server.url}")
            while self._step(caller, say):
                pass
        except _Refusal:
            raise
        except Exception as error:
            known = isinstance(error, AirsumError)
            text = str(error) if known else "".join(traceback.format_exception(error, limit=-4))
            caller.send(
                protocol.Failed(self._plan.index, text.strip(), isinstance(error, InputError))
            )
            linger_s = 2.0
            raise
        finally:
            try:
                self._close_radio()
            finally:
                caller.close(linger_s)

    def _step(self, caller: Caller[protocol.ToDevice], say: Callable[[str], None]) -> bool:
        try:
            received = caller.receive(0.5)
        except OtherVersion as error:
            raise _Refusal(f"refused by the server: {error}") from None
        except Malformed as error:
            say(f"dropped a malformed message: {error}")
            return True
        try:
            match received:
                case "connected":
                    self._connected, self._hang_ups = True, 0
                    caller.send(self._hello)
                case "disconnected":
                    self._lose_server(say)
                case "rejected":
                    raise _Refusal(f"refused by the server: it {_KEYS}")
                case "hung-up":  # a tunnel does the same while its far end is down, so keep trying
                    self._hang_ups += 1
                    if self._hang_ups == _HANG_UPS_TO_TELL:
                        say(f"the server keeps hanging up. Most likely it {_KEYS}")
                case (protocol.Refused(reason), _):
                    raise _Refusal(f"refused by the server: {reason}")
                case (protocol.Stop(), _):
                    return False
                case (protocol.Welcome() as welcome, _):
                    caller.send(self._join(welcome))
                    say("joined")
                case (protocol.Locate() | protocol.Send() | protocol.Confirm() as call, _):
                    caller.send(self._operate_radio(call))
                case (message, arrays) if self._group:
                    self._take_part(self._group, message, arrays, caller)
        except RadioError as error:
            if not self._has_joined:
                raise
            # A radio that has worked may come back, as one does after its USB link drops.
            say(str(error))
            caller.send(protocol.Failed(self._plan.index, str(error)))
            self._close_radio()
            time.sleep(_REOPEN_S)
            caller.send(self._hello)
        return True

    def _lose_server(self, say: Callable[[str], None]) -> None:
        if self._at_server:
            self._close_radio()  # it has gone with the server
        elif self._sender:
            self._sender.transmitter.mute()
        connected, self._connected = self._connected, False
        if connected and self._has_joined:
            say("lost the server; silent, and waiting for it")

    def _open_radio(self) -> None:
        if not self._sender:
            transmitter = open_transmitter(self._plan, self._air)
            self._sender = make_sender(transmitter, self._plan, self._layout)

    def _close_radio(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            sender.transmitter.close()

    def _join(self, welcome: protocol.Welcome) -> protocol.Ready:
        # A server that only lost the connection goes on where it was. A new one has gone back.
        if not self._group or welcome.instance != self._server_instance:
            devices = sorted(self._layout.devices.index(name) for name in self._plan.devices)
            self._group = DeviceGroup(self._federation, devices, welcome, self._host)
            self._server_instance = welcome.instance
        if self._group.scheme.needs_radio:
            self._open_radio()
        else:
            self._close_radio()
        self._has_joined = True
        return protocol.Ready(self._sender.transmitter.info if self._sender else None)

    def _take_part(
        self, group: DeviceGroup, message: object, arrays: Arrays, caller: Caller[protocol.ToDevice]
    ) -> None:
        """These are the steps of a round, in the order in which the server asks for them."""
        match message:
            case protocol.Train():
                caller.send(*self._train(group, message, arrays))
            case protocol.Encode(call, grants) if self._sender:
                encoded, signals = group.encode(_grants(grants))
                for device, signal in signals.items():
                    self._sender.load(device, symbols_of(signal))
                caller.send(protocol.Answer(call, encoded=encoded))
            case protocol.Encode(call):  # the call was on its way when the radio closed
                caller.send(protocol.Answer(call))
            case protocol.Collect(call, grants):
                vectors = group.collect(_grants(grants))
                encoded = [protocol.Encoded(device, 0, 0) for device in vectors]
                caller.send(protocol.Answer(call, encoded=encoded), list(vectors.values()))
            case protocol.Settle(delivered):
                group.settle(delivered)
            case protocol.Save(call, round, saved_round):
                caller.send(protocol.Answer(call, stored=group.save(round, saved_round)))

    def _train(
        self, group: DeviceGroup, call: protocol.Train, arrays: Arrays
    ) -> tuple[protocol.Answer, Arrays]:
        models = list(arrays)
        for ticket, shape in call.published:
            if not self._launched or (model := read_published(ticket, shape)) is None:
                return protocol.Answer(call.call, unread=True), ()
            models.append(model)
        tasks = sorted({self._layout.task_of[device] for device in call.devices})
        reports, exact = group.train(
            call.round, call.devices, dict(zip(tasks, models, strict=True))
        )
        return protocol.Answer(call.call, reports, notes=group.take_notes()), list(exact.values())

    def _operate_radio(
        self, call: protocol.Locate | protocol.Send | protocol.Confirm
    ) -> protocol.Answer:
        if not self._sender:  # the call was on its way when the radio closed
            return protocol.Answer(call.call)
        if isinstance(call, protocol.Locate):
            return protocol.Answer(call.call, position=self._sender.transmitter.position())
        if isinstance(call, protocol.Confirm):
            return protocol.Answer(call.call, outcome=self._sender.confirm())
        self._sender.send(call.orders)
        return protocol.Answer(call.call)


def _grants(granted: list[protocol.Granted]) -> list[Grant]:
    gains = [unpacked(one.gain) for one in granted]
    return [
        Grant(one.device, gain if len(gain) > 1 else complex(gain[0]), tuple(one.numbers))
        for one, gain in zip(granted, gains, strict=True)
    ]


class _Refusal(InputError):
    """The server will not have this device, so there is nobody to tell."""
