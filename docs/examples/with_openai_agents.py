"""A scripted model asks for the same mail twice. The second time it gets the receipt."""

import tool_ledger
from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from tool_ledger.openai_agents import with_ledger


@function_tool
@tool_ledger.tool(effect="once")
def send_mail(to: str) -> str:
    """Mails the report."""
    print("sending to", to)
    return "sent"


set_tracing_disabled(True)
steps = [[function_call("send_mail", {"to": "board@example.com"}, call_id=id)] for id in "12"]
model = ScriptedModel([*steps, [assistant_message("Done.")]])

agent = with_ledger(Agent(name="mailer", model=model, tools=[send_mail]))
with tool_ledger.run("openai-report", if_done="skip"):
    result = Runner.run_sync(agent, "Mail the report.")
print(result.to_input_list()[-2])
