"""An A2A agent on the official SDK, which answers "echo: " and the text that it got.

Options: `versions` (["1.0"] by default; ["0.3"] alone serves a card in 0.3 form); `path` of the interface (/rpc);
`base`, the path that the card lies under; `interface`, a URL for the card to name in place of the true one; `card`,
1.0 fields to set before signing; `signed`, an algorithm (ES256, RS256 or EdDSA). These can change while it runs:
`tamper`, fields to set after signing; `task`, to answer with a task and an artifact; `delay`, in seconds;
`steps`, a list of steps for each coming message. A step has `parts`, a `wait`, and a `state` or an `artifact` id.
"""

import asyncio

import jwt
from a2a.compat.v0_3.conversions import to_compat_agent_card
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, TaskState
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

CARD = {
    "name": "Echo",
    "description": "Repeats what it is told.",
    "version": "1",
    "capabilities": {"streaming": False},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "echo", "name": "Echo", "description": "Repeats text.", "tags": ["text"]}],
}
NEW_KEY = {
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class Echo(AgentExecutor):
    def __init__(self, options):
        self.options = options

    async def execute(self, context, event_queue):
        if self.options.get("steps"):
            return await self.follow(self.options["steps"].pop(0), context, event_queue)
        return await self.echo(context, event_queue)

    async def follow(self, steps, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        for step in steps:
            await asyncio.sleep(step.get("wait", 0))
            parts = [ParseDict(part, Part()) for part in step.get("parts", ())]
            if "artifact" in step:
                await task.add_artifact(parts, artifact_id=step["artifact"], append=step.get("append"))
            if "state" in step:
                state = TaskState.Value(f"TASK_STATE_{step['state']}")
                await task.update_status(state, task.new_agent_message(parts) if parts else None)

    async def echo(self, context, event_queue):
        text, as_task = f"echo: {context.get_user_input()}", self.options.get("task")
        if as_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await asyncio.sleep(self.options.get("delay", 0))
        if as_task:
            task = TaskUpdater(event_queue, context.task_id, context.context_id)
            await task.add_artifact([new_text_part(text)])
            await task.complete()
        else:
            await event_queue.enqueue_event(new_text_message(text))

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def sign(card, algorithm):
    """Signs the card with a new key, and gives its public JWK."""
    key = NEW_KEY[algorithm]()
    create_agent_card_signer(key, {"kid": "test", "alg": algorithm, "typ": "JOSE"})(card)
    return {"kid": "test", **jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)}


def build(origin, options):
    versions, path, base = options.get("versions", ["1.0"]), options.get("path", "/rpc"), options.get("base", "")
    url = options.get("interface", origin + path)
    interfaces = [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version} for version in versions]
    card = ParseDict({**CARD, "supportedInterfaces": interfaces, **options.get("card", {})}, AgentCard())
    key = sign(card, options["signed"]) if options.get("signed") else None
    old = versions == ["0.3"]
    served = to_compat_agent_card(card).model_dump(mode="json", exclude_none=True) if old else agent_card_to_dict(card)

    async def serve_card(request):
        return JSONResponse(served | options.get("tamper", {}))

    handler = DefaultRequestHandler(agent_executor=Echo(options), task_store=InMemoryTaskStore(), agent_card=card)
    routes = create_jsonrpc_routes(handler, path, enable_v0_3_compat="0.3" in versions)
    app = Starlette(routes=[Route(f"{base}/.well-known/agent-card.json", serve_card), *routes])
    return app, {"url": origin + base, "card": served, "key": key}
