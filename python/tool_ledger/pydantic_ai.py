"""Pydantic AI: `Agent(model, capabilities=[LedgerCapability()])`."""

from __future__ import annotations

import dataclasses
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ValidatedToolArgs, WrapToolExecuteHandler
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart, ToolReturn, is_multi_modal_content

from ._model_call import ModelCall, with_notice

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
        recorded = _Call(call.tool_name, call.args_as_dict(), call.tool_call_id, (ctx.run_id, ctx.run_step))
        return await recorded.perform_async(lambda: handler(args))


class _Call(ModelCall[Any]):
    def replayed(self, notice: str, value: Any) -> Any:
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
