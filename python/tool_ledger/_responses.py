"""HTTP responses of httpx and requests, which tools return and their exceptions carry."""

from __future__ import annotations

import sys
from typing import Any

from ._json import NotSerializable

# Cookies are secrets, and the others describe the body before it was decoded.
_DROPPED_HEADERS = ("set-cookie", "content-encoding", "content-length", "transfer-encoding")


def _library(kind: type) -> str | None:
    library = kind.__module__.partition(".")[0]
    return library if kind.__name__ == "Response" and library in ("httpx", "httpx2", "requests") else None


def parts_of(response: Any) -> dict[str, Any] | None:
    if not _library(type(response)):
        return None
    content = vars(response).get("_content")
    if not isinstance(content, bytes):
        raise NotSerializable("the response is a stream that has not been read")
    request = vars(response).get("_request") or vars(response).get("request")
    try:
        body: str | bytes = content.decode()  # As text it can be searched and masked.
    except UnicodeDecodeError:
        body = content
    return {
        "status": response.status_code,
        "method": request.method if request else "GET",
        "url": str(request.url) if request else "",
        "headers": {name: text for name, text in response.headers.items() if name.lower() not in _DROPPED_HEADERS},
        "body": body,
    }


def rebuild(kind: Any, parts: dict[str, Any]) -> object:
    name = _library(kind)
    if name is None:
        raise NotSerializable(f"{kind.__qualname__} is not a response")
    library = sys.modules[name]
    content = parts["body"].encode() if isinstance(parts["body"], str) else parts["body"]
    if name != "requests":
        request = library.Request(parts["method"], parts["url"])
        return kind(parts["status"], headers=parts["headers"], content=content, request=request)
    response = kind()
    response.headers.update(parts["headers"])
    response.status_code, response.url, response._content = parts["status"], parts["url"], content
    response.encoding = library.utils.get_encoding_from_headers(response.headers)
    response._content_consumed = True
    response.request = library.PreparedRequest()
    response.request.method, response.request.url = parts["method"], parts["url"]
    return response
