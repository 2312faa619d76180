"""Pydantic AI: `Agent(model, capabilities=[LedgerCapability()])`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from pydantic_ai import ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext, Tool, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ValidatedToolArgs, WrapToolExecuteHandler
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturn,
    UserPromptPart,
    is_multi_modal_content,
)
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.settings import ModelSettings
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, FunctionToolset
from pydantic_core import to_jsonable_python

from ._execution import Execution, executing
from ._flow import run_flow_async
from ._json import digest
from ._ledger_tools import OnHold, checked_on_hold, definitions
from ._model_call import ModelCall, origin_of, unique_name, warn_of_unrecorded, with_notice
from ._replies import REPLY_NAME, Cost, Exchange, run_to_record_in
from .errors import Held

__all__ = ["LedgerCapability"]

#: Stands for a call's id where an output function takes the reply's text.
_TEXT_OUTPUT = "text output"
#: Settings that never decide a reply.
_TRANSPORT = ("timeout", "extra_headers")


@dataclasses.dataclass
class LedgerCapability(AbstractCapability[Any]):
    """Records the agent's model calls, tool calls and output functions in the current run."""

    _: dataclasses.KW_ONLY
    record_model: bool = True
    on_hold: OnHold = "pause"
    cost: Cost | None = None

    def __post_init__(self) -> None:
        checked_on_hold(self.on_hold)

    def get_ordering(self) -> CapabilityOrdering:
        # So that it sees each attempt of a capability that retries.
        return CapabilityOrdering(position="innermost")

    def for_agent(self, agent: Any) -> AbstractCapability[Any]:
        native = agent.root_capability.get_native_tools()
        names = (str(getattr(tool, "kind", None) or getattr(tool, "__name__", "a native tool")) for tool in native)
        # Every agent has that one, which only finds function tools.
        warn_of_unrecorded(name for name in names if name != "tool_search")
        return self

    def get_wrapper_model(self, model: Model) -> Model:
        return _RecordingModel(model, self)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        if self.on_hold != "tell":
            return None
        # `wrap_tool_execute` answers them, so their function is never called.
        tools: list[Tool[Any]] = [
            Tool.from_schema(dict, name, tool["description"], tool["input_schema"])
            for name, tool in definitions().items()
        ]
        return CombinedToolset([toolset, FunctionToolset(tools)])

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        if run := run_to_record_in():
            for message in result.all_messages():
                for call_id in _answered_in(message):
                    run.end_pause(f"pydantic {call_id}")
            if isinstance(result.output, DeferredToolRequests):
                for call in (*result.output.calls, *result.output.approvals):
                    run.watch_pause(f"pydantic {call.tool_call_id}", lambda: True)
        return result

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        async def body(execution: Execution) -> Any:
            # Until `before_tool_execute`: another capability's hook may refuse the call first.
            execution.never_started = True
            try:
                return await handler(args)
            except (ToolRetryError, ToolFailedError) as error:
                # These wrap what the tool raised.
                execution.saw_error(error.__cause__ or error, never_started=execution.never_started)
                raise

        return await _Call(ctx, call.tool_name, call.args_as_dict(), call.tool_call_id, self.on_hold).perform_async(
            body
        )

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        # A stream calls the function for each partial output too, and tells it not to act on those.
        if not output_context.has_function or ctx.partial_output:
            return await handler(output)
        call = output_context.tool_call
        args = call.args_as_dict() if call else to_jsonable_python(output, serialize_unknown=True)
        name = output_context.function_name or (call.tool_name if call else "output")
        args = args if isinstance(args, dict) else {"output": args}
        recorded = _OutputCall(ctx, name, args, call.tool_call_id if call else _TEXT_OUTPUT, self.on_hold)
        return await recorded.perform_async(lambda _: handler(output))

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: ValidatedToolArgs
    ) -> ValidatedToolArgs:
        if execution := executing.get():
            execution.never_started = False
        return args

    async def on_tool_execute_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        error: Exception,
    ) -> Any:
        """Another capability may turn the error into a result."""
        if execution := executing.get():
            execution.saw_error(error)
        raise error


class _RecordingModel(WrapperModel):
    def __init__(self, wrapped: Model, options: LedgerCapability) -> None:
        super().__init__(wrapped)
        self._options = options

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        exchange = self._exchange(messages, model_settings, model_request_parameters)
        if exchange is None:
            return _named(await super().request(messages, model_settings, model_request_parameters), unique_name())
        if found := await run_flow_async(exchange.begin()):
            return _named(found[0], exchange.reply_key)
        with exchange.asking():
            response = await super().request(messages, model_settings, model_request_parameters)
        await run_flow_async(exchange.finish(_priced(response)))
        return _named(response, exchange.reply_key)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        exchange = self._exchange(messages, model_settings, model_request_parameters)
        if exchange and (found := await run_flow_async(exchange.begin())):
            yield CompletedStreamedResponse(
                _named(found[0], exchange.reply_key),
                model_request_parameters=model_request_parameters,
                replay_events=True,
            )
            return
        try:
            async with super().request_stream(
                messages, model_settings, model_request_parameters, run_context
            ) as stream:
                # The agent reads the reply before this block ends and its key is known, so it gets a name of its own.
                name = unique_name()
                stream.metadata = {**(stream.metadata or {}), REPLY_NAME: name}
                try:
                    yield stream
                finally:
                    if exchange and (response := stream.get()).state in ("complete", "suspended"):
                        await run_flow_async(exchange.finish(_priced(_named(response, name))))
        except BaseException as error:
            if exchange:
                exchange.abandon(error)
            raise
        if exchange:
            exchange.abandon()

    def _exchange(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Exchange | None:
        if not self._options.record_model or (run := run_to_record_in()) is None:
            return None
        request = {
            "messages": [{"kind": message.kind, "parts": message.parts} for message in messages],
            "instructions": [getattr(messages[-1], "instructions", None), parameters.instruction_parts],
            "settings": {name: value for name, value in (settings or {}).items() if name not in _TRANSPORT},
            "tools": [
                [tool.name, tool.description, tool.parameters_json_schema]
                for tool in (*parameters.function_tools, *parameters.output_tools)
            ],
            "native_tools": [tool.kind for tool in parameters.native_tools],
            "output": [parameters.output_mode, parameters.output_object],
        }
        return Exchange(run, self.model_name, request, self._options.cost)


def _named(response: Any, name: str) -> ModelResponse:
    """A streamed reply keeps the name that it was stored with."""
    named: ModelResponse = dataclasses.replace(response, metadata={REPLY_NAME: name, **(response.metadata or {})})
    return named


def _priced(response: ModelResponse) -> ModelResponse:
    """With the cost that Pydantic AI is about to give it."""
    if response.usage.cost is not None:
        return response
    try:
        cost = response.cost().total_price
    except (LookupError, AssertionError, ValueError):
        return response
    usage = copy.copy(response.usage)
    usage.cost = cost
    return dataclasses.replace(response, usage=usage)


def _answered_in(message: ModelMessage) -> list[str]:
    parts = () if isinstance(message, ModelResponse) else message.parts
    return [call_id for part in parts if (call_id := getattr(part, "tool_call_id", None))]


def _reply_name(ctx: RunContext[Any], call_id: str) -> str:
    """Made of what a stored message history keeps, so that an approval that is sent again names the same reply."""
    messages = list(ctx.messages)
    while messages and not isinstance(messages[-1], ModelResponse):
        messages.pop()
    reply = messages.pop() if messages else None
    if not isinstance(reply, ModelResponse):
        return unique_name()
    # While a reply streams, the last one in the history is still the one before.
    is_last = ctx.messages[-1] is reply
    if not (is_last if call_id == _TEXT_OUTPUT else any(made.tool_call_id == call_id for made in reply.tool_calls)):
        return unique_name()
    if name := (reply.metadata or {}).get(REPLY_NAME):
        return str(name)
    parts = [part for message in messages for part in message.parts if isinstance(part, TextPart | UserPromptPart)]
    texts = [part.content for part in parts if isinstance(part.content, str)]
    return digest(reply.run_id, reply.timestamp.timestamp(), len(messages), texts)


def _allows_deferral(output_type: object) -> bool:
    if isinstance(output_type, list | tuple):
        return any(map(_allows_deferral, output_type))
    return output_type is DeferredToolRequests or DeferredToolRequests in getattr(output_type, "__args__", ())


class _Call(ModelCall[Any]):
    def __init__(self, ctx: RunContext[Any], tool: str, args: Mapping[str, Any], call_id: str, on_hold: OnHold) -> None:
        self._context = ctx
        super().__init__(tool, args, call_id, _reply_name(ctx, call_id), on_hold)

    def kept_origins(self) -> Iterable[str]:
        reply = None
        for message in self._context.messages:
            if isinstance(message, ModelResponse):
                reply = (message.metadata or {}).get(REPLY_NAME)
            elif reply:
                yield from (origin_of(reply, call_id) for call_id in _answered_in(message))

    def pause(self, hold: Held) -> NoReturn:
        if _allows_deferral(getattr(self._context.agent, "output_type", None)):
            raise ApprovalRequired(
                {"held": hold.reason, "idempotency_key": hold.idempotency_key, "message": hold.message}
            )
        raise hold

    def replayed(self, notice: str | None, value: Any) -> Any:
        if notice is None:
            return value
        if isinstance(value, ToolReturn):
            return dataclasses.replace(value, return_value=self.replayed(notice, value.return_value))
        if value is None or isinstance(value, str):
            return with_notice(notice, value)
        parts = value if isinstance(value, list) else [value]
        # Files are found only at the top of a result.
        return [notice, *parts] if any(map(is_multi_modal_content, parts)) else {"ledger": notice, "result": value}

    def not_run(self, text: str) -> Any:
        # Unlike `ModelRetry`, it uses up no retry and does not tell the model to try again.
        raise ToolFailed(text)


class _OutputCall(_Call):
    """Its result goes to the program, so it has no room for a notice, and the agent cannot defer it."""

    def values_to_store(self, result: Any) -> list[object]:
        return [result]

    def replayed(self, notice: str | None, value: Any) -> Any:
        return value

    def not_run(self, text: str) -> Any:
        raise ModelRetry(text)

    def pause(self, hold: Held) -> NoReturn:
        raise hold
