"""A model's streamed reply: handed on as it comes, recorded once it is whole, and replayed as a stream."""

from __future__ import annotations

import collections
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from ._flow import Flow, run_flow, run_flow_async
from ._replies import Exchange
from ._usage import member, read_usage

#: In a stored reply: the chunks, and the kind of stream that gave them.
CHUNKS, KIND = "$chunks", "$kind"


def _ends_reply(chunk: Any) -> bool:
    """A caller may stop reading at this chunk and act on the reply, so the rest is read and recorded first."""
    choices = member(chunk, "choices")
    if isinstance(choices, list) and any(member(choice, "finish_reason") for choice in choices):
        return True
    return member(chunk, "type") in ("message_delta", "message_stop", "response.completed")


class _Recorder:
    def __init__(self, exchange: Exchange, source: Any, kind: str, on_recorded: Callable[[str], None]) -> None:
        self._exchange = exchange
        self._source = source
        self._kind = kind
        self._on_recorded = on_recorded
        self._chunks: list[Any] = []
        #: None once a chunk could not be stored.
        self._forms: list[str] | None = []
        self._unread: collections.deque[Any] = collections.deque()
        self._has_ended = False
        self._reads_ahead = False

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_source"), name)

    def _needs_more(self) -> bool:
        return not self._has_ended and (self._reads_ahead or not self._unread)

    def _take(self, chunk: Any) -> None:
        self._chunks.append(chunk)
        self._unread.append(chunk)
        self._reads_ahead = self._reads_ahead or _ends_reply(chunk)
        # Now, since the caller may change it.
        if self._forms is not None and (form := self._exchange.stored_form(chunk)) is not None:
            self._forms.append(form)
        else:
            self._forms = None

    def _end(self, is_whole: bool) -> Flow[None]:
        if self._has_ended:
            return
        self._has_ended = True
        stored = None
        if is_whole and self._forms is not None:
            stored = f'{{"{KIND}":"{self._kind}","{CHUNKS}":[{",".join(self._forms)}]}}'
        yield from self._exchange.record(stored, *read_usage(self._chunks, self._chunks))
        self._on_recorded(stored or "")


class RecordingStream(_Recorder):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        while self._needs_more():
            try:
                with self._exchange.asking():
                    self._take(next(self._source))
            except StopIteration:
                run_flow(self._end(is_whole=True))
            except BaseException:
                self._has_ended = True
                raise
        if not self._unread:
            raise StopIteration
        return self._unread.popleft()

    def __enter__(self) -> RecordingStream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        getattr(self._source, "close", lambda: None)()
        run_flow(self._end(is_whole=False))


class AsyncRecordingStream(_Recorder):
    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        while self._needs_more():
            try:
                with self._exchange.asking():
                    self._take(await anext(self._source))
            except StopAsyncIteration:
                await run_flow_async(self._end(is_whole=True))
            except BaseException:
                self._has_ended = True
                raise
        if not self._unread:
            raise StopAsyncIteration
        return self._unread.popleft()

    async def __aenter__(self) -> AsyncRecordingStream:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if (close := member(self._source, "aclose", "close")) and inspect.isawaitable(closing := close()):
            await closing
        await run_flow_async(self._end(is_whole=False))

    aclose = close


class _NoResponse:
    """Stands for the HTTP response of a replay, which the SDKs' helpers close and read ids from."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass


class ReplayedStream:
    def __init__(self, chunks: Iterable[Any]) -> None:
        self._chunks = iter(chunks)
        self.response = _NoResponse()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._chunks)

    def __enter__(self) -> ReplayedStream:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass


class AsyncReplayedStream:
    def __init__(self, chunks: Iterable[Any]) -> None:
        self._chunks = iter(chunks)
        self.response = _NoResponse()

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        for chunk in self._chunks:
            return chunk
        raise StopAsyncIteration

    async def __aenter__(self) -> AsyncReplayedStream:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def close(self) -> None:
        pass

    aclose = close
