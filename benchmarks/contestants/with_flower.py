"""Flower's FedAvg over gRPC on loopback, with a process per client and no evaluation."""

import logging
import socket
import subprocess
import sys
import time

import numpy as np
import work
from work import Array


def client(port: int, index: int) -> tuple[float, float]:
    from flwr.client import NumPyClient, start_client

    class Shift(NumPyClient):
        def fit(self, parameters: list[Array], config: object) -> tuple[list[Array], int, dict]:
            return [parameters[0] + np.float32(index)], 1, {}

    logging.disable(logging.WARNING)
    while True:  # its own reconnection waits for seconds
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                break
        time.sleep(0.05)
    start_client(server_address=f"127.0.0.1:{port}", client=Shift().to_client(), insecure=True)
    return 0, 0


def federate(parameters: int, rounds: int) -> tuple[list[float], float]:
    """When each round ended, and the model's relative error at the end."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, __file__, "client", str(port)]
    clients = [
        subprocess.Popen([*command, str(n)], stdout=subprocess.DEVNULL) for n in range(work.CLIENTS)
    ]
    try:
        from flwr.common import ndarrays_to_parameters
        from flwr.server import ServerConfig, start_server
        from flwr.server.strategy import FedAvg

        logging.disable(logging.WARNING)
        ends, values = [], []

        def note(_: int, model: list[Array], config: object) -> None:
            ends.append(time.time())
            values.append(float(model[0][0]))

        strategy = FedAvg(
            fraction_evaluate=0,
            min_fit_clients=work.CLIENTS,
            min_available_clients=work.CLIENTS,
            evaluate_fn=note,
            initial_parameters=ndarrays_to_parameters([np.zeros(parameters, np.float32)]),
        )
        config = ServerConfig(num_rounds=rounds)
        start_server(server_address=f"127.0.0.1:{port}", config=config, strategy=strategy)
    finally:
        for process in clients:
            process.kill()
            process.wait()
    return ends[1:], abs(values[-1] / (rounds * (work.CLIENTS - 1) / 2) - 1)


def one_round() -> tuple[float, float]:
    ends, error = federate(work.PARAMETERS, work.ROUNDS + 1)
    return float(np.median(np.diff(ends))), error


def launch(started_s: float) -> tuple[float, float]:
    ends, error = federate(5000, 1)
    return ends[0] - started_s, error


work.answer(client=client, round=one_round, launch=launch)
