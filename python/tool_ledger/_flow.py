"""Lets one generator serve both sync and async callers: it yields whatever it must wait for."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator, Iterable
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Step(Protocol):
    def wait(self) -> Any: ...

    async def wait_async(self) -> Any: ...


Flow = Generator[Step, Any, T]


def run_flow(flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                value = step.wait()
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def run_flow_async(flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                value = await step.wait_async()
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


class Sleep:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def wait(self) -> None:
        time.sleep(self._seconds)

    async def wait_async(self) -> None:
        import asyncio

        await asyncio.sleep(self._seconds)


class Latch:
    """A value, other than None, that threads and tasks can wait for."""

    __slots__ = ("value", "waiters")

    def __init__(self) -> None:
        self.value: Any = None
        self.waiters: list[SimpleQueue[None] | asyncio.Future[None]] = []

    def wait(self) -> Any:
        woken: SimpleQueue[None] = SimpleQueue()
        self.waiters.append(woken)
        if self.value is None:
            woken.get()
        return self.value

    async def wait_async(self) -> Any:
        import asyncio

        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.waiters.append(woken)
        if self.value is None:
            await woken
        return self.value


def open_latches(values: Iterable[tuple[Latch, object]]) -> None:
    """Wakes each event loop once for all of them. Doing it twice is harmless."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for latch, value in values:
        latch.value = value
        for waiter in latch.waiters:
            if isinstance(waiter, SimpleQueue):
                waiter.put(None)
            else:
                by_loop.setdefault(waiter.get_loop(), []).append(waiter)
    for loop, futures in by_loop.items():
        with contextlib.suppress(RuntimeError):  # A closed loop has nobody left to wake.
            loop.call_soon_threadsafe(_wake, futures)


def _wake(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
