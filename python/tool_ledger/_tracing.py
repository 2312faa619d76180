"""OpenTelemetry spans, named as its GenAI conventions say. They hold no arguments, results or error messages."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from ._json import without_none
from .errors import Held

_NO_SPAN = contextlib.nullcontext()


def _api() -> Any:
    """The API, if the program has set up a provider. It cannot have done so without importing it."""
    api = sys.modules.get("opentelemetry.trace")
    return None if api is None or isinstance(api.get_tracer_provider(), api.ProxyTracerProvider) else api


def trace_id() -> str | None:
    context = (api := _api()) and api.get_current_span().get_span_context()
    return f"{context.trace_id:032x}" if context and context.is_valid else None


def start(operation: str, name: str, attributes: Mapping[str, object]) -> Any:
    """A span that the caller must `end`, or None."""
    if (api := _api()) is None:
        return None
    kind = api.SpanKind.CLIENT if operation == "chat" else api.SpanKind.INTERNAL
    attributes = without_none(**attributes, **{"gen_ai.operation.name": operation})
    return api.get_tracer("tool_ledger").start_span(f"{operation} {name}", kind=kind, attributes=attributes)


def annotate(span: Any, attributes: Mapping[str, object]) -> None:
    if span is not None:
        span.set_attributes(without_none(**attributes))


def mark_failed(span: Any, error_type: str) -> None:
    if span is not None:
        span.set_attribute("error.type", error_type)
        span.set_status(_api().StatusCode.ERROR)


def end(span: Any, error: BaseException | None = None) -> None:
    if span is not None:
        # A pause is no failure.
        if isinstance(error, Exception) and not isinstance(error, Held):
            mark_failed(span, type(error).__name__)
        span.end()


def as_current(span: Any) -> AbstractContextManager[Any]:
    return _NO_SPAN if span is None else _api().use_span(span, record_exception=False, set_status_on_exception=False)


def tool_span(tool: str) -> AbstractContextManager[Any]:
    if "opentelemetry.trace" not in sys.modules:
        return _NO_SPAN
    return _until_exit(start("execute_tool", tool, {"gen_ai.tool.name": tool}))


def annotate_tool_span(call_id: str | None, job: str, answer: Mapping[str, Any]) -> None:
    """`answer` is that of the call's begin."""
    if api := _api():
        attributes = {f"tool_ledger.{name}": answer.get(name) for name in ("verdict", "idempotency_key", "reason")}
        annotate(api.get_current_span(), {"gen_ai.tool.call.id": call_id, "tool_ledger.job": job, **attributes})


@contextlib.contextmanager
def _until_exit(span: Any) -> Iterator[Any]:
    try:
        with as_current(span):
            yield span
    except BaseException as error:
        end(span, error)
        raise
    end(span)
