"""A scripted model asks for the same mail twice. The second time it gets the receipt."""

import tool_ledger
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from tool_ledger.pydantic_ai import LedgerCapability


@tool_ledger.tool(effect="once")
def send_mail(to: str) -> str:
    """Mails the report."""
    print("sending to", to)
    return "sent"


calls = [ModelResponse([ToolCallPart("send_mail", {"to": "board@example.com"})]) for _ in range(2)]
replies = iter([*calls, ModelResponse([TextPart("Done.")])])
model = FunctionModel(lambda *_: next(replies))

agent = Agent(model, tools=[send_mail], capabilities=[LedgerCapability()])
with tool_ledger.run("pydantic-report", if_done="skip"):
    result = agent.run_sync("Mail the report.")
print(result.all_messages()[-2].parts[0])
