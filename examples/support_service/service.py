"""The routes: a chat for each customer, and approvals, spend and erasure for the staff."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from accounts import Accounts, Customer
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from support import build_agent

from checkrein import Agent, ChatBusy, ProviderError, Result, RunBusy, RunConflict, SetupError

Bearer = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
ERRORS = {
    **dict.fromkeys((ChatBusy, RunBusy, RunConflict), (409, "An earlier message is still being dealt with.")),
    ProviderError: (503, "The assistant is not available. Try again soon."),
}


def shown(result: Result[str]) -> dict[str, object]:
    """A customer gets the answer, and never the events or a rejected text."""
    return {"status": result.status, "agent": result.agent, "text": result.text if result.ok else None}


def create_app(agent: Agent[str], accounts: Accounts, staff_token: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with agent:  # Each customer's session, and so their cart, then lasts from one request to the next.
            yield

    async def logged_in(bearer: Bearer) -> Customer:
        if not (customer := accounts.log_in(bearer.credentials)):
            raise HTTPException(401)
        return customer

    async def is_staff(bearer: Bearer) -> None:
        if not secrets.compare_digest(bearer.credentials.encode(), staff_token.encode()):
            raise HTTPException(403)

    async def explain(_: Request, error: Exception) -> JSONResponse:
        status, words = next(answer for kind, answer in ERRORS.items() if isinstance(error, kind))
        return JSONResponse({"detail": words}, status)

    app = FastAPI(lifespan=lifespan, exception_handlers=dict.fromkeys(ERRORS, explain))
    staff = APIRouter(prefix="/staff", dependencies=[Depends(is_staff)])

    @app.post("/chat")
    async def send(
        text: Annotated[str, Body(embed=True, pattern=r"\S")], customer: Annotated[Customer, Depends(logged_in)]
    ):
        chat = await agent.open_chat(f"customer-{customer.id}", context={"customer": customer.id}, deps=customer)
        return shown(await chat.send(text))

    @staff.get("/waiting")
    async def waiting():
        waits = await agent.journal.waiting()
        return [
            {"run_id": wait.run_id, "call": wait.call, "tool": wait.name, "arguments": wait.arguments} for wait in waits
        ]

    @staff.post("/runs/{run_id}/{decision}")
    async def decide(run_id: str, decision: Literal["approve", "deny"], call: str | None = None):
        try:
            await (agent.approve if decision == "approve" else agent.deny)(run_id, call)
        except SetupError as error:  # There is no such run, or it does not wait for this.
            raise HTTPException(404, str(error)) from None
        started = (await agent.journal.events(run_id))[0]
        return shown(await agent.resume(run_id, deps=accounts.get(started.context["customer"])))

    @staff.get("/customers/{id}/spend")
    async def spend(id: int):
        return {"usd": await agent.journal.spend(context={"customer": id})}

    @staff.delete("/customers/{id}")
    async def erase(id: int):
        runs = await agent.journal.delete(context={"customer": id})
        accounts.forget(id)
        return {"runs": runs}

    app.include_router(staff)
    return app


def from_environment() -> FastAPI:
    shop_url = os.environ.get("SHOP_URL", "http://127.0.0.1:8001/mcp")
    agent = build_agent(shop_url, os.environ.get("JOURNAL", "support.db"), os.environ.get("MODEL"))
    return create_app(agent, Accounts(), os.environ["STAFF_TOKEN"])
