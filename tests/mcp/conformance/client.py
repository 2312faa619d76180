"""The official Python client in one scenario of the conformance suite. Usage: client.py direct|proxy URL"""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import urllib.request
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from mcp import Client, StdioServerParameters
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientInformationFull, OAuthClientMetadata
from mcp.types import ElicitResult, ListRootsResult

WAY, URL = sys.argv[1:]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MODE = "auto" if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026" else "legacy"
METADATA_URL = "https://conformance-test.local/client-metadata.json" if SCENARIO == "auth/basic-cimd" else None
REDIRECT = "http://127.0.0.1:1/callback"
SAMPLES = {"number": 2, "integer": 2, "string": "a", "boolean": True}


class Storage:
    def __init__(self) -> None:
        self.tokens = self.client = None
        if "client_id" in CONTEXT:
            method = "client_secret_basic"
            self.client = OAuthClientInformationFull(
                **CONTEXT, redirect_uris=[REDIRECT], token_endpoint_auth_method=method
            )

    async def get_tokens(self) -> Any:
        return self.tokens

    async def set_tokens(self, tokens: Any) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> Any:
        return self.client

    async def set_client_info(self, client: Any) -> None:
        self.client = client


class Unfollowed(urllib.request.HTTPRedirectHandler):
    def http_error_302(self, request: Any, response: Any, *_: Any) -> Any:
        return response


def own_oauth() -> OAuthClientProvider:
    answer: dict[str, str] = {}

    async def visit(page: str) -> None:
        location = urllib.request.build_opener(Unfollowed).open(page).headers["location"]
        answer.update(parse_qsl(urlsplit(location).query))

    async def take_answer() -> AuthorizationCodeResult:
        return AuthorizationCodeResult(**answer)

    metadata = OAuthClientMetadata(redirect_uris=[REDIRECT], grant_types=["authorization_code", "refresh_token"])
    return OAuthClientProvider(URL, metadata, Storage(), visit, take_answer, METADATA_URL)


def log_in(advice: str) -> None:
    """Does what the proxy's error asks of a person."""
    client_id = CONTEXT.get("client_id", METADATA_URL)
    command = shlex.split(advice) + (["--client-id", client_id] if client_id else [])
    env = {**os.environ, "BROWSER": "true", "LEDGER_MCP_CLIENT_SECRET": CONTEXT.get("client_secret", "")}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as login:
        for line in login.stderr or ():
            print(line, end="", file=sys.stderr)
            if page := re.search(r"sign in at (\S+)", line):
                urllib.request.urlopen(page[1])
    assert login.returncode == 0


async def with_logins(work: Callable[[], Awaitable[Any]]) -> Any:
    for _ in range(3):
        try:
            return await work()
        except Exception as raised:
            error: Any = raised
            while hasattr(error, "exceptions"):
                error = error.exceptions[0]
            if not (advice := re.search(r"sign in: (ledger mcp login .*)", str(error))):
                raise
            log_in(advice[1])


async def accept_defaults(_: Any, request: Any) -> ElicitResult:
    fields = request.requested_schema.get("properties", {}).items()
    return ElicitResult(action="accept", content={name: field.get("default", True) for name, field in fields})


async def no_roots(_: Any) -> ListRootsResult:
    return ListRootsResult(roots=[])


async def tour() -> None:
    proxy = StdioServerParameters(command="ledger", args=["mcp", "--url", URL])
    server, auth = (proxy, None) if WAY == "proxy" else (URL, own_oauth() if "auth/" in SCENARIO else None)
    callbacks: dict[str, Any] = {"elicitation_callback": accept_defaults, "list_roots_callback": no_roots}
    async with Client(server, mode=MODE, auth=auth, **callbacks) as client:
        calls = []
        for tool in (await client.list_tools()).tools:
            fields = tool.input_schema.get("properties", {}).items()
            arguments = {name: SAMPLES[field["type"]] for name, field in fields if str(field.get("type")) in SAMPLES}
            calls += [] if tool.name.startswith("ledger_") else [{"name": tool.name, "arguments": arguments}]
        if SCENARIO == "json-schema-ref-no-deref":
            return
        for call in CONTEXT.get("toolCalls", calls):
            await client.call_tool(call["name"], call["arguments"])
        if SCENARIO == "http-standard-headers":
            await client.read_resource(str((await client.list_resources()).resources[0].uri))
            await client.get_prompt((await client.list_prompts()).prompts[0].name)


asyncio.run(with_logins(tour))
