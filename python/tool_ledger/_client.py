"""A ledger's sidecar, and the operations that need no run."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Sequence
from typing import Any, Literal

from ._codec import encode_or_raise
from ._flow import Flow, run_flow, run_flow_async
from ._json import dumps, without_none
from ._rpc import rows, send
from ._sidecar import Sidecar, spawn_lock

Action = Literal["adopt", "rerun", "fail", "skip", "approve", "deny", "same", "gone", "invalidate"]
Decider = Literal["person", "model", "adapter"]
TranscriptFormat = Literal["anthropic", "openai", "gemini", "bedrock", "ai-sdk", "langchain"]
#: Who reads a message: it names only the ways out that they have.
Reader = Literal["person", "model_with_shell", "model", "model_with_tools"]
Location = str | os.PathLike[str]

#: The most that the protocol can say: 49 days.
_LONGEST_WAIT_MS = 2**32 - 1


class Client:
    """The part of `Ledger` that a run uses. Each method has an async form, with `a` before its name."""

    def __init__(self, db: Location | None = None, *, policy: Location | None = None, token: str | None = None) -> None:
        # In the environment, a password in a URL stays out of the process list.
        given = without_none(LEDGER_DB=db, LEDGER_POLICY=policy, LEDGER_TOKEN=token)
        self._environment = {**os.environ, **{name: os.fspath(value) for name, value in given.items()}}
        self._folder = os.getcwd()
        self._current: Sidecar | None = None

    def close(self) -> None:
        """Ends its sidecar, as the program's exit does. A run that is still open counts as crashed."""
        if self._current:
            self._current.close()

    async def aclose(self) -> None:
        import asyncio

        await asyncio.to_thread(self.close)

    def request(self, method: str, **params: Any) -> Any:
        """Any operation, with plain JSON values."""
        return run_flow(send(self._sidecar(), method, params))

    async def arequest(self, method: str, **params: Any) -> Any:
        return await run_flow_async(send(self._sidecar(), method, params))

    def job(self, job: str) -> dict[str, Any]:
        """Its status, runs, counts and decisions."""
        return dict(self.request("job.get", job=job))

    async def ajob(self, job: str) -> dict[str, Any]:
        return dict(await self.arequest("job.get", job=job))

    def packet(self, job: str, *, max_chars: int | None = None, reader: Reader | None = None) -> str:
        """Markdown that tells a model where the job stands and what to do first."""
        return str(self.request("job.packet", job=job, max_chars=max_chars, reader=reader)["markdown"])

    async def apacket(self, job: str, *, max_chars: int | None = None, reader: Reader | None = None) -> str:
        return str((await self.arequest("job.packet", job=job, max_chars=max_chars, reader=reader))["markdown"])

    def query(self, *, limit: int | None = None, **filters: Any) -> list[dict[str, Any]]:
        """The calls that pass the filters of `call.query`, from all its pages. Masked unless `reveal=True`."""
        return run_flow(rows(self._sidecar(), "call.query", filters, "calls", limit))

    async def aquery(self, *, limit: int | None = None, **filters: Any) -> list[dict[str, Any]]:
        return await run_flow_async(rows(self._sidecar(), "call.query", filters, "calls", limit))

    def resolve(
        self, idempotency_key: str, action: Action, reason: str, *, result: object = None, by: Decider | None = None
    ) -> dict[str, Any]:
        """Records a decision about a call, by default as a person's. With `adopt`, its replay returns `result`."""
        return run_flow(self._resolve(idempotency_key, action, reason, result, by))

    async def aresolve(
        self, idempotency_key: str, action: Action, reason: str, *, result: object = None, by: Decider | None = None
    ) -> dict[str, Any]:
        return await run_flow_async(self._resolve(idempotency_key, action, reason, result, by))

    def wait(self, idempotency_key: str, timeout: float | None = None) -> bool:
        """Blocks until a held call is decided, or its probe is worth asking. False if `timeout` seconds pass first."""
        return run_flow(self._wait(idempotency_key, timeout))

    async def wait_async(self, idempotency_key: str, timeout: float | None = None) -> bool:
        return await run_flow_async(self._wait(idempotency_key, timeout))

    def repair(self, job: str, messages: Sequence[Any], format: TranscriptFormat) -> list[Any]:
        """The messages with one result for each tool call that a crash left without.

        They come back as plain data, unless they are LangChain's message objects.
        """
        return run_flow(self._repair(job, messages, format))

    async def arepair(self, job: str, messages: Sequence[Any], format: TranscriptFormat) -> list[Any]:
        return await run_flow_async(self._repair(job, messages, format))

    def _resolve(
        self, key: str, action: Action, reason: str, result: object, by: Decider | None
    ) -> Flow[dict[str, Any]]:
        encoded = encode_or_raise("the result", result)
        params = without_none(idempotency_key=key, action=action, reason=reason, result=encoded, by=by)
        return dict((yield from send(self._sidecar(), "call.resolve", params)))

    def _wait(self, key: str, timeout: float | None) -> Flow[bool]:
        seconds = math.inf if timeout is None else max(timeout, 0)
        params = {"idempotency_key": key, "wait_ms": math.ceil(min(seconds * 1000, _LONGEST_WAIT_MS))}
        return bool((yield from send(self._sidecar(), "call.wait", params))["ask_again"])

    def _repair(self, job: str, messages: Sequence[Any], format: TranscriptFormat) -> Flow[list[Any]]:
        are_objects = format == "langchain" and any(hasattr(message, "additional_kwargs") for message in messages)
        if are_objects:
            from langchain_core.messages import convert_to_messages, messages_from_dict, messages_to_dict

            messages = convert_to_messages(messages)
            # An artifact may be any object. It is not sent to a model, so it need not go to the ledger.
            originals = list(messages)
            messages = messages_to_dict([_without_artifact(message) for message in originals])
        params = {"job": job, "format": format, "messages": _plain(messages)}
        repaired = list((yield from send(self._sidecar(), "transcript.repair", params))["messages"])
        if not are_objects:
            return repaired
        unchanged: dict[str, list[Any]] = {}
        for form, original in zip(params["messages"], originals, strict=True):
            unchanged.setdefault(dumps(form), []).append(original)
        return [
            same.pop(0) if (same := unchanged.get(dumps(form))) else messages_from_dict([form])[0] for form in repaired
        ]

    def _sidecar(self) -> Sidecar:
        with spawn_lock:
            if self._current is None or not self._current.is_alive():
                self._current = Sidecar(self._folder, self._environment)
                weakref.finalize(self, self._current.close)
            return self._current


def _without_artifact(message: Any) -> Any:
    return message if getattr(message, "artifact", None) is None else message.model_copy(update={"artifact": None})


def _plain(value: Any) -> Any:
    """The providers' SDKs keep messages and blocks as Pydantic models."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
