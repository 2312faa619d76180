"""The decorator for a function that asks a model."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

from ._current import current_run
from ._flow import Flow, run_flow, run_flow_async
from ._json import dumps
from ._replies import Cost, Exchange, is_asking
from ._streams import CHUNKS, KIND, AsyncRecordingStream, AsyncReplayedStream, RecordingStream, ReplayedStream
from ._usage import read_usage

F = TypeVar("F", bound=Callable[..., Any])

#: Arguments that never decide a reply.
_TRANSPORT = ("client", "api_key", "timeout", "max_retries", "extra_headers", "request_options")

#: The run's id, the key and the JSON of the reply that this code was given last.
_latest_reply: ContextVar[tuple[str, str, str]] = ContextVar("tool_ledger.reply", default=("", "", ""))


@overload
def model(
    function: F, /, *, name: str | None = None, cost: Cost | None = None, ignore_fields: Sequence[str] = ()
) -> F: ...
@overload
def model(
    *, name: str | None = None, cost: Cost | None = None, ignore_fields: Sequence[str] = ()
) -> Callable[[F], F]: ...
def model(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    cost: Cost | None = None,
    ignore_fields: Sequence[str] = (),
) -> F | Callable[[F], F]:
    """Records the replies of a function that asks a model, so that a resume gets the same ones and pays nothing.

    Its arguments are the request, but for `ignore_fields`. It may be async, and may return a stream.
    `cost` takes a `Usage` and returns dollars, for a provider that states no cost.
    """

    def decorate(function: F) -> F:
        if isinstance(function, staticmethod | classmethod):
            return cast(F, type(function)(decorate(cast(F, function.__func__))))
        return cast(F, _Model(function, name, cost, ignore_fields).wrapper())

    return decorate if function is None else decorate(function)


class _Model:
    def __init__(
        self, function: Callable[..., Any], name: str | None, cost: Cost | None, ignore_fields: Sequence[str]
    ) -> None:
        if not callable(function):
            raise TypeError("model() takes a function and keyword options, as in @model(cost=price)")
        if cost is not None and not callable(cost):
            raise TypeError("`cost` must be a function that takes a Usage and returns dollars")
        self._function = function
        self._name = name or getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        self._cost = cost
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._keywords = next((name for name, each in parameters.items() if each.kind is each.VAR_KEYWORD), None)
        if isinstance(ignore_fields, str) or not (self._keywords or parameters.keys() >= set(ignore_fields)):
            raise ValueError(f"ignore_fields must list parameters of {self._name}, which are: {', '.join(parameters)}")
        self._ignored = {*_TRANSPORT, *ignore_fields}

    def wrapper(self) -> Callable[..., Any]:
        function = self._function

        def recorded(*args: Any, **kwargs: Any) -> Any:
            if is_asking.get():
                return function(*args, **kwargs)
            exchange = self._exchange(args, kwargs)
            if found := run_flow(exchange.begin()):
                return _replay(exchange, found[0], lambda: function(*args, **kwargs))
            with exchange.asking():
                reply = function(*args, **kwargs)
            return run_flow(_record(exchange, reply))

        async def recorded_async(*args: Any, **kwargs: Any) -> Any:
            if is_asking.get():
                return await function(*args, **kwargs)
            exchange = self._exchange(args, kwargs)
            if found := await run_flow_async(exchange.begin()):
                if _kind_of(found[0]) == "manager":
                    return _replaying_manager(exchange, found[0], await function(*args, **kwargs))
                return _replay(exchange, found[0], None)
            with exchange.asking():
                reply = await function(*args, **kwargs)
            return await run_flow_async(_record(exchange, reply))

        async def recorded_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            async def open_stream() -> Any:
                exchange = self._exchange(args, kwargs)
                if found := await run_flow_async(exchange.begin()):
                    return _replay(exchange, found[0], None)
                return await run_flow_async(_record(exchange, function(*args, **kwargs)))

            stream = function(*args, **kwargs) if is_asking.get() else await open_stream()
            try:
                async for chunk in stream:
                    yield chunk
            finally:
                await stream.aclose()

        if inspect.isasyncgenfunction(function):
            return functools.wraps(function)(recorded_generator)
        # The SDKs' async methods are under a decorator that hides that.
        forms = (function, inspect.unwrap(function), type(function).__call__)
        return functools.wraps(function)(recorded_async if any(map(inspect.iscoroutinefunction, forms)) else recorded)

    def _exchange(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exchange:
        given = dict(self._signature.bind(*args, **kwargs).arguments)
        if self._keywords:
            given.update(given.pop(self._keywords, {}))
        if not hasattr(type(given.get("self")), "__ledger_key__"):
            given.pop("self", None)
        request = {name: value for name, value in given.items() if name not in self._ignored}
        return Exchange(current_run(self._name)._state, self._name, request, self._cost, is_strict=True)


def _record(exchange: Exchange, reply: Any) -> Flow[Any]:
    """What the caller gets."""
    remember = functools.partial(_remember, exchange)
    if inspect.isawaitable(reply):
        getattr(reply, "close", lambda: None)()
        exchange.abandon()
        raise TypeError("a plain function returned an awaitable, but its replay could not be awaited; use `async def`")
    if isinstance(reply, Iterator):
        return RecordingStream(exchange, reply, "sync", remember)
    if isinstance(reply, AsyncIterator):
        return AsyncRecordingStream(exchange, reply, "async", remember)
    if slot := _request_slot(reply):
        send = getattr(reply, slot)

        def open_stream() -> RecordingStream:
            with exchange.asking():
                return RecordingStream(exchange, send(), "manager", remember)

        async def open_async_stream() -> AsyncRecordingStream:
            with exchange.asking():
                return AsyncRecordingStream(exchange, await send, "manager", remember)

        setattr(reply, slot, open_async_stream() if inspect.isawaitable(send) else open_stream)
        return reply
    stored = exchange.stored_form(reply)
    yield from exchange.record(stored, *read_usage(reply, [reply]))
    remember(stored or "")
    return reply


def _request_slot(reply: object) -> str | None:
    """Where the object that an SDK's `stream()` returns keeps its request, which it sends only when it is entered."""
    if not type(reply).__name__.endswith("StreamManager"):
        return None
    return next((name for name in vars(reply) if name.endswith("__api_request")), None)


def _kind_of(reply: object) -> str | None:
    return reply.get(KIND) if isinstance(reply, dict) and CHUNKS in reply else None


def _remember_replay(exchange: Exchange, reply: object) -> None:
    _remember(exchange, exchange.stored_form(reply) or "")


def _remember(exchange: Exchange, stored: str) -> None:
    _latest_reply.set((exchange.run.run_id, exchange.reply_key, stored))
    exchange.run.recent_replies.append((exchange.reply_key, stored))


def key_of_reply_with(call_id: str) -> str | None:
    """The recorded reply that made this call, if that is beyond doubt. Some providers reuse their ids."""
    run, quoted = current_run()._state, dumps(call_id)
    run_id, key, stored = _latest_reply.get()
    if run_id == run.run_id and quoted in stored:
        return key
    # It was awaited in another task, as `asyncio.wait_for` does.
    keys = {key for key, stored in list(run.recent_replies) if quoted in stored}
    return keys.pop() if len(keys) == 1 else None


def _replay(exchange: Exchange, reply: Any, make_manager: Callable[[], Any] | None) -> Any:
    kind = _kind_of(reply)
    if kind == "manager" and make_manager:
        return _replaying_manager(exchange, reply, make_manager())
    _remember_replay(exchange, reply)
    if kind is None:
        return reply
    return (ReplayedStream if kind == "sync" else AsyncReplayedStream)(reply[CHUNKS])


def _replaying_manager(exchange: Exchange, reply: Any, manager: Any) -> Any:
    """The SDK's own helper, which reads the recorded chunks in place of the network."""
    _remember_replay(exchange, reply)
    if (slot := _request_slot(manager)) is None:
        return manager

    async def open_async_stream() -> AsyncReplayedStream:
        return AsyncReplayedStream(reply[CHUNKS])

    if inspect.iscoroutine(send := getattr(manager, slot)):
        send.close()
        setattr(manager, slot, open_async_stream())
    else:
        setattr(manager, slot, lambda: ReplayedStream(reply[CHUNKS]))
    return manager
