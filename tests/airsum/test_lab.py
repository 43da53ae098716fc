"""``server``, ``device`` and ``keys``, as separate commands."""

import os
import shutil
import subprocess
import time

import pytest

import airsum

EXPERIMENT = """
seed = 0
rounds = {rounds}
[[task]]
data = "digits"
devices = {devices}
[array]
antennas = 16
[network]
deadline_s = 20
wait_s = 200
"""


def said(process, text):
    return lambda: text in process.log.read_text()


def test_hand_started_devices_train_the_same_model_and_strangers_are_refused(shell):
    (shell.folder / "e.toml").write_text(EXPERIMENT.format(rounds=3, devices=2))
    shell.call("keys", "e.toml")
    shell.call("keys", "e.toml", "--out", "other")
    assert (shell.folder / "keys/server.key").stat().st_mode & 0o077 == 0
    address = shell.free_address()

    def device(name, *more):
        return shell.start("device", "e.toml", "--name", name, "--server", address, *more)

    early = device("digits/0", "--keys", "keys/tx0-digits-0.key")
    server = shell.start("server", "e.toml", "--listen", address, "--keys", "keys", "--out", "r")
    shell.wait_for(said(server, "waiting for digits/1\n"))
    # It knows the server's public key, but its own key is not on the list.
    stranger = (shell.folder / "other/tx1-digits-1.key").read_text().partition("[trusted]")[0]
    trusted = (shell.folder / "keys/tx1-digits-1.key").read_text().partition("[trusted]")[2]
    (shell.folder / "stranger.key").write_text(f"{stranger}[trusted]{trusted}")
    for process in device("digits/1", "--keys", "other"), device("digits/1"):
        shell.wait_for(said(process, "does not accept this device's keys"), 60)
    for name, more, reason in [
        ("digits/1", ["stranger.key"], "does not accept this device's keys"),
        ("digits/0", ["keys"], "already taken"),
        ("digits/1", ["keys", "--set", "seed=1"], "seed is 0 at the server and 1"),
    ]:
        with pytest.raises(airsum.InputError, match=reason):
            shell.call("device", "e.toml", "--name", name, "--server", address, "--keys", *more)
    late = device("digits/1", "--keys", "keys")
    assert [process.wait(120) for process in (server, early, late)] == [0, 0, 0]
    local = airsum.run(shell.folder / "e.toml", shell.folder / "local", report=False)
    remote = airsum.load_run(shell.folder / "r")
    assert remote.tasks["digits"].loss.tolist() == local.tasks["digits"].loss.tolist()


def test_a_device_outlasts_its_server_and_trains_on_its_own_data(shell):
    rows = [f"{x},{-x},{'low' if x < 0 else 'high'}" for x in range(-40, 40)]
    for name in "test.csv", "own.csv":
        (shell.folder / name).write_text("\n".join(["a,b,label", *rows]))
    (shell.folder / "e.toml").write_text(
        'rounds = 9999\n[[task]]\nname = "t"\ndata = "test.csv"\ndevices = 1\n'
    )
    (shell.folder / "host").mkdir()  # which has the experiment, but not the server's data
    shutil.copy(shell.folder / "e.toml", shell.folder / "host")
    address = shell.free_address()
    arguments = "server", "e.toml", "--listen", address, "--out", "r", "--resume"
    device = shell.start(
        "device", "host/e.toml", "--name", "t/0", "--server", address, "--data", "own.csv"
    )
    server = shell.start(*arguments)
    shell.wait_for(lambda: shell.rounds("r") > 15)
    server.kill()
    shell.wait_for(said(device, "lost the server; silent"), 10)
    reached = shell.rounds("r")
    shell.start(*arguments)
    shell.wait_for(lambda: shell.rounds("r") > reached + 5)
    lines = shell.lines("r/metrics.jsonl")
    assert [line["round"] for line in lines] == list(range(1, len(lines) + 1))
    assert lines[-1]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("server --listen 192.0.2.1:5740", "must be encrypted"),
        ("server --listen 127.0.0.1:port", "is not HOST:PORT"),
        ("server --keys missing", "cannot read missing"),
        ("device --name digit/0", '"digits/0"'),
        ("device --name digits/0 --set radio.driver=pluto --set radio.virtual=true", "virtual"),
    ],
)
def test_bad_arguments_are_refused_before_any_socket_opens(shell, arguments, reason):
    with pytest.raises(airsum.InputError, match=reason):
        shell.call(*arguments.split())


@pytest.fixture
def hosts(long):
    """Five network namespaces on one bridge, which sits in a sixth. Nothing else can be reached."""
    if not (long and os.geteuid() == 0 and shutil.which("ip")):
        pytest.skip("needs --long, root and iproute2")
    switch, *names = (f"airsum{os.getpid()}-{n}" for n in range(6))

    def ip(namespace, command):
        subprocess.run(["ip", "-n", namespace, *command.split()], check=True)

    try:
        for name in (switch, *names):
            subprocess.run(["ip", "netns", "add", name], check=True)
        ip(switch, "link add lan up type bridge")
        for n, name in enumerate(names):
            ip(switch, f"link add port{n} up master lan type veth peer name eth0 netns {name}")
            ip(name, f"address add 192.0.2.{n + 1}/24 dev eth0")
            ip(name, "link set eth0 up")
        yield names, lambda command: ip(switch, command)
    finally:
        for name in (switch, *names):
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_across_network_namespaces_a_partition_heals(hosts, shell):
    names, switch = hosts
    (shell.folder / "e.toml").write_text(EXPERIMENT.format(rounds=99_999, devices=4))
    shell.run("keys", "e.toml")

    def start(host, *arguments):
        prefix = "ip", "netns", "exec", names[host]
        return shell.start(*arguments, "192.0.2.1", "e.toml", "--keys", "keys", prefix=prefix)

    def summed():
        return shell.lines("r/metrics.jsonl")[-1]["devices"]

    for n in range(4):
        start(n + 1, "device", "--name", f"digits/{n}", "--server")
    start(0, "server", "--out", "r", "--listen")
    shell.wait_for(lambda: shell.rounds("r") > 50)
    assert summed() == 4
    switch("link set port2 nomaster")
    cut_at = shell.rounds("r")
    time.sleep(30)
    assert (summed(), shell.rounds("r") > cut_at + 10) == (3, True)
    switch("link set port2 master lan")
    healed_s = time.monotonic()
    shell.wait_for(lambda: summed() == 4, 60)
    print(f"healed in {time.monotonic() - healed_s:.1f} s", shell.lines("r/events.jsonl"))
    assert shell.lines("r/metrics.jsonl")[-1]["accuracy"] > 0.93
    assert all(process.poll() is None for process in shell.started)
