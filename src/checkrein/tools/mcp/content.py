"""Turns an MCP result into text and media."""

import base64

import mcp_types as types
import msgspec

from ...messages import Media
from ..base import Returned


def read_result(result: types.CallToolResult) -> Returned:
    pieces = [_read_block(block) for block in result.content]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if result.structured_content is not None and not any(texts):
        texts = [msgspec.json.encode(result.structured_content).decode()]
    media = tuple(piece for piece in pieces if isinstance(piece, Media))
    return Returned("\n".join(texts), "error" if result.is_error else "ok", media)


def _read_block(block: types.ContentBlock) -> str | Media:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _media(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[Resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return _media(resource.blob, resource.mime_type, str(resource.uri))
        case types.ResourceLink():
            return f"[Link to {block.name}: {block.uri}] {block.description or ''}".rstrip()
        case _:
            return block.model_dump_json()


def _media(data: str, mime_type: str | None, name: str | None = None) -> str | Media:
    mime_type = (mime_type or "application/octet-stream").partition(";")[0].strip().lower()
    try:
        return Media(base64.b64decode(data), mime_type, name)
    except ValueError:
        return f"[The server sent {mime_type} content that is not valid base64.]"
