"""The parts of uvicorn that connection.py and listener.py rely on, and that uvicorn does not promise to keep."""

import asyncio
import inspect
import socket

import pytest
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tokenwire.server.http.connection import LimitedConnection

# An override of a hook that uvicorn has dropped or renamed would never be called, and nothing would say so.
CONNECTION_HOOKS = [name for name in vars(LimitedConnection) if name[0] != "_" and name != "refuse_unfinished_body"]


@pytest.mark.parametrize("name", CONNECTION_HOOKS)
def test_each_hook_of_the_connection_overrides_one_of_uvicorn(name):
    ours, theirs = (inspect.signature(vars(each)[name]) for each in (LimitedConnection, HttpToolsProtocol))
    assert list(ours.parameters) == list(theirs.parameters)


def test_a_running_server_has_the_hooks_and_the_state_that_we_use():
    calls = []

    class Server(uvicorn.Server):
        async def startup(self, sockets=None):
            calls.append("startup")
            await super().startup(sockets)

        async def shutdown(self, sockets=None):
            calls.append("shutdown")
            await super().shutdown(sockets)

    async def scenario(listener):
        arrived, inspected = asyncio.Event(), asyncio.Event()

        async def app(scope, receive, send):
            arrived.set()
            await inspected.wait()
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})

        server = Server(uvicorn.Config(app, http=LimitedConnection, lifespan="off", ws="none", log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(b"POST /path HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n")
        await arrived.wait()

        (connection,), (request,) = server.server_state.connections, server.server_state.tasks
        assert [each.is_serving() for each in server.servers] == [True]
        assert isinstance(request, asyncio.Task)
        assert (connection.url, connection.headers[0]) == (b"/path", (b"host", b"localhost"))
        assert (connection.parser.get_method(), connection.flow.write_paused) == (b"POST", False)
        cycle = connection.cycle
        assert (cycle.more_body, cycle.response_started, cycle.response_complete) == (True, False, False)
        assert callable(connection.send_400_response)

        connection.shutdown()
        inspected.set()
        assert b"connection: close" in await reader.read()
        assert (cycle.response_started, cycle.response_complete) == (True, True)
        writer.close()
        assert list(inspect.signature(server.handle_exit).parameters) == ["sig", "frame"]
        server.should_exit = True
        await serving

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(asyncio.wait_for(scenario(listener), 60))
    assert calls == ["startup", "shutdown"]


def test_the_line_that_the_log_leaves_out_is_still_worded_so():
    source = inspect.getsource(inspect.getmodule(HttpToolsProtocol))
    assert '"ASGI callable returned without completing response."' in source
