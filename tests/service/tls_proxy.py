"""Provides TLS in front of the address given, with cert.pem and key.pem, and prints its own port."""

import asyncio
import contextlib
import ssl
import sys


async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while piece := await reader.read(65536):
            writer.write(piece)
            await writer.drain()


async def connect(near_reader: asyncio.StreamReader, near_writer: asyncio.StreamWriter) -> None:
    host, port = sys.argv[1].split(":")
    far_reader, far_writer = await asyncio.open_connection(host, port)
    await asyncio.gather(pass_on(near_reader, far_writer), pass_on(far_reader, near_writer))


async def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    server = await asyncio.start_server(connect, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
