"""A scripted model asks for the same mail twice. The second time it gets the receipt."""

from typing import Any

import tool_ledger
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from tool_ledger.langchain import LedgerMiddleware


@tool_ledger.tool(effect="once")
def send_mail(to: str) -> str:
    """Mails the report."""
    print("sending to", to)
    return "sent"


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> "ScriptedModel":
        return self


calls = [{"name": "send_mail", "args": {"to": "board@example.com"}, "id": id} for id in "12"]
model = ScriptedModel(messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("Done.")]))

agent = create_agent(model, [send_mail], middleware=[LedgerMiddleware()])
with tool_ledger.run("langchain-report", if_done="skip"):
    state = agent.invoke({"messages": [{"role": "user", "content": "Mail the report."}]})
print(state["messages"][-2].content)
