import asyncio
import socket
from contextlib import ExitStack

import uvloop

from draftline.cli import serve


def test_one_turn_of_the_event_loop_accepts_many_connections():
    accepted = []

    class Counted(asyncio.Protocol):
        def __init__(self):
            accepted.append(self)

        def connection_made(self, transport):
            transport.close()

    async def run(stack):
        listener = serve.listen("127.0.0.1", 0)
        for each in serve.copies_of(listener):
            stack.callback((await asyncio.get_running_loop().create_server(Counted, sock=each)).close)
        for _ in range(20):
            stack.enter_context(socket.create_connection(listener.getsockname()))
        for _ in range(3):
            await asyncio.sleep(0)
        stack.close()

    with ExitStack() as stack:
        uvloop.run(run(stack))
    assert len(accepted) == 20
