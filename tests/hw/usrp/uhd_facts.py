"""What a ``uhd`` module does without a radio. Run as a script, it asks the real one.

Nothing here opens or looks for a device.
"""

import json


def _outcome(action):
    try:
        return action()
    except (AttributeError, TypeError) as error:
        return type(error).__name__


def behaviour(uhd):
    types = uhd.types
    args = uhd.usrp.StreamArgs("fc32", "sc16")
    args.channels.append(1)
    after_append = args.channels
    args.channels, args.args = [1, 0], types.DeviceAddr("a=1, b=two")
    sent = types.TXMetadata()
    sent.time_spec = types.TimeSpec(1.5)
    command = types.StreamCMD(types.StreamMode.num_done)
    unlocked = types.SensorValue("Ref", False, "locked", "unlocked")
    gains = types.MetaRange(0.0, 76.0, 0.25)
    late = types.RXMetadataErrorCode.late
    ack = types.TXMetadataEventCode.burst_ack
    return {
        "enums": {
            name: {key: member.value for key, member in getattr(types, name).__members__.items()}
            for name in ("RXMetadataErrorCode", "TXMetadataEventCode", "StreamMode")
        },
        "enum names": [types.RXMetadata().error_code.name, late.name, ack.name],
        "channels": [after_append, args.channels],
        "stream args": [args.cpu_format, args.otw_format, args.args.to_dict()],
        "tx flags": [sent.has_time_spec, sent.start_of_burst, sent.end_of_burst],
        "stream command": [command.stream_now, command.num_samps],
        "sensor": [bool(unlocked), unlocked.to_bool()],
        "range": [gains.start(), gains.stop(), gains.clip(80.0), gains.clip(3.2, True)],
        "ticks": types.TimeSpec.from_ticks(123_456_789_012, 1e6).to_ticks(1e6),
        "seconds": types.TimeSpec.from_ticks(1500, 1e3).get_real_secs(),
        "float ticks": _outcome(lambda: types.TimeSpec.from_ticks(1.5, 1e6)),
        "tune": types.TuneRequest(915e6).target_freq,
        "set error": _outcome(lambda: setattr(types.RXMetadata(), "error_code", late)),
        "set event": _outcome(lambda: setattr(types.TXAsyncMetadata(), "event_code", ack)),
        "misspelt": _outcome(lambda: setattr(sent, "has_timespec", True)),
    }


def _members(module):
    classes = {name: each for name, each in vars(module).items() if isinstance(each, type)}
    return {
        name: {key: getattr(each, key).__doc__ or "" for key in dir(each) if key[0] != "_"}
        for name, each in classes.items()
    }


if __name__ == "__main__":
    import uhd

    report = {
        "version": getattr(uhd, "__version__", ""),
        "equal times": uhd.types.TimeSpec(1.0) == uhd.types.TimeSpec(1.0),
        "behaviour": behaviour(uhd),
        "members": _members(uhd.types) | _members(uhd.usrp),
    }
    print(json.dumps(report))
