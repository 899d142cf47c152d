"""Runs first in each of Ray's processes under test, for what Ray has no setting."""

import grpc.aio._server

_add_port = grpc.aio._server.Server.add_insecure_port


def _on_loopback(server, address):
    """Every replica would listen on all interfaces, whatever the node's address."""
    return _add_port(server, address.replace("[::]", "127.0.0.1"))


grpc.aio._server.Server.add_insecure_port = _on_loopback
