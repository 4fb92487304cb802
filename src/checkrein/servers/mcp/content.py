"""Turns what an MCP server answers to a call into text, media and an outcome."""

import base64
import re
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import mcp_types as types
import msgspec
from mcp import Client, InputRequiredRoundsExceededError
from mcp.shared.exceptions import MCPError
from pydantic import TypeAdapter, ValidationError

from ...types.messages import UNKNOWN_OUTCOME, Media
from ...types.tools import ToolOutput
from ..replies import as_text, bare_type, type_of_link, was_lost_upstream

_REFUSALS = (types.INVALID_REQUEST, types.METHOD_NOT_FOUND, types.INVALID_PARAMS, types.URL_ELICITATION_REQUIRED)
# These can come after any amount of work. Some gateways give an HTTP status as the code.
_IN_DOUBT = (types.REQUEST_TIMEOUT, types.INTERNAL_ERROR, 408, 500, 502, 503, 504)
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
_raw_results: ContextVar[list[dict[str, Any]]] = ContextVar("raw_results")


async def keep_raw_result(message: Any, call_next: Any) -> dict[str, Any]:
    """SDK middleware that lets `call_tool` read a result that the SDK refuses."""
    result: dict[str, Any] = await call_next(message)
    if message.method == "tools/call":
        _raw_results.get().append(result)
    return result


async def call_tool(
    client: Client, name: str, arguments: dict[str, Any], **options: Any
) -> ToolOutput | dict[str, Any]:
    """The result or, if the server needs input first, what it sent to say so."""
    arrived: list[dict[str, Any]] = []
    _raw_results.set(arrived)
    try:
        return read_result(await client.call_tool(name, arguments, **options))
    except InputRequiredRoundsExceededError:
        return arrived[-1]
    except ValidationError:
        if not arrived:
            raise
        return _read_irregular(arrived[-1])
    finally:
        arrived.clear()


def read_result(result: types.CallToolResult) -> ToolOutput:
    return _joined([*map(_read_block, result.content)], result.structured_content, result.is_error)


def read_error(error: MCPError) -> ToolOutput:
    said = f"The server answered with an error: {error}"
    if error.code in _IN_DOUBT or (error.code not in _REFUSALS and was_lost_upstream(str(error))):
        return ToolOutput(f"{said} (code {error.code}). {UNKNOWN_OUTCOME}", "unknown")
    if error.code == types.URL_ELICITATION_REQUIRED:
        with suppress(KeyError, TypeError, AttributeError):
            for asked in error.data["elicitations"]:
                said += f"\nA person must first open {asked['url']} {asked.get('message', '')}".rstrip()
    return ToolOutput(said, "error")


def _read_irregular(raw: dict[str, Any]) -> ToolOutput:
    """A result that is not as the protocol has it. The tool has run, so the model gets all that can be read."""
    content, data = raw.get("content"), raw.get("structuredContent")
    if content is None and data is None:
        data = raw
    pieces: list[str | Media] = []
    for block in content if isinstance(content, list) else filter(None, [content]):
        try:
            pieces.append(_read_block(_BLOCK.validate_python(block)))
        except ValidationError:
            pieces.append(block if isinstance(block, str) else _json(block))
    return _joined(pieces, data, bool(raw.get("isError")))


def _joined(pieces: list[str | Media], data: Any, is_error: bool) -> ToolOutput:
    texts = [piece for piece in pieces if isinstance(piece, str) and piece]
    media = tuple(piece for piece in pieces if isinstance(piece, Media))
    in_doubt = is_error and was_lost_upstream("\n".join(texts))
    if data is not None and not _says_the_same(texts, data):
        texts.append(_json(data))
    if in_doubt:
        return ToolOutput("\n".join([*texts, UNKNOWN_OUTCOME]), "unknown", media)
    return ToolOutput("\n".join(texts), "error" if is_error else "ok", media)


def _says_the_same(texts: list[str], data: Any) -> bool:
    """Whether the text already holds the structured content. Servers wrap a value that is no object under one key."""
    if not texts:
        return False
    values = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    parsed = [*map(_parsed, texts)]
    return any(value in (texts, parsed) or value in texts or value in parsed for value in values)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text


def _json(data: Any) -> str:
    return msgspec.json.encode(data).decode()


def _read_block(block: types.ContentBlock) -> str | Media:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() if _is_web_address(block.data):
            return Media(b"", bare_type(block.mime_type), url=block.data)
        case types.ImageContent() | types.AudioContent():
            return _read_blob(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[Resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return _read_blob(resource.blob, resource.mime_type, str(resource.uri))
        case types.ResourceLink():
            url, mime_type = str(block.uri), type_of_link(str(block.uri), block.mime_type)
            if mime_type.startswith("image/") and (_is_web_address(url) or url.startswith("data:")):
                return _read_blob(url, mime_type) if url.startswith("data:") else Media(b"", mime_type, block.name, url)
            return f"[Link to {block.name}: {url}] {block.description or ''}".rstrip()
        case _:
            return block.model_dump_json()


def _is_web_address(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def _read_blob(encoded: str, mime_type: str | None, name: str | None = None) -> str | Media:
    mime_type = mime_type or type_of_link(name or "", None)
    try:
        data = base64.b64decode(re.sub(r"\Adata:[^,]*;base64,", "", encoded, count=1))
    except ValueError:
        return f"[The server sent {bare_type(mime_type)} content that is not valid base64.]"
    if (text := as_text(data, mime_type)) is not None:
        return f"[Resource {name}]\n{text}" if name else text
    return Media(data, bare_type(mime_type), name)
