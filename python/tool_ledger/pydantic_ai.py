"""Pydantic AI: `Agent(model, capabilities=[LedgerCapability()])`."""

from __future__ import annotations

import dataclasses
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ValidatedToolArgs, WrapToolExecuteHandler
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import (
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturn,
    UserPromptPart,
    is_multi_modal_content,
)

from ._execution import Execution, executing
from ._model_call import ModelCall, digest, unique_name, with_notice

__all__ = ["LedgerCapability"]


@dataclasses.dataclass
class LedgerCapability(AbstractCapability[Any]):
    """Records the agent's tool calls in the current run."""

    def get_ordering(self) -> CapabilityOrdering:
        # So that it sees each attempt of a capability that retries.
        return CapabilityOrdering(position="innermost")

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

        recorded = _Call(call.tool_name, call.args_as_dict(), call.tool_call_id, _reply_name(ctx, call))
        return await recorded.perform_async(body)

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


def _reply_name(ctx: RunContext[Any], call: ToolCallPart) -> str:
    """Made of what a stored message history keeps, so that an approval that is sent again names the same reply."""
    messages = list(ctx.messages)
    while messages and not isinstance(messages[-1], ModelResponse):
        messages.pop()
    reply = messages.pop() if messages else None
    if not isinstance(reply, ModelResponse) or all(made.tool_call_id != call.tool_call_id for made in reply.tool_calls):
        return unique_name()
    parts = [part for message in messages for part in message.parts if isinstance(part, TextPart | UserPromptPart)]
    texts = [part.content for part in parts if isinstance(part.content, str)]
    return digest(reply.run_id, reply.timestamp.timestamp(), len(messages), texts)


class _Call(ModelCall[Any]):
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
