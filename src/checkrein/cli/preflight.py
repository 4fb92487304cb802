"""`checkrein preflight`."""

import json
from pathlib import Path
from typing import Any

from .._base.concurrency import gather_or_cancel, run_blocking
from .._base.errors import SetupError
from .._base.secrets import Secrets
from .._base.text import escape_controls, json_for_stdout
from ..preflight import PreflightPolicy
from ..servers.a2a.settings import A2A
from ..servers.build import name_servers
from ..servers.gate import Finding, Gate, Preflight
from ..servers.mcp.settings import MCP


def probe(
    url: str,
    protocol: str | None,
    headers: list[str],
    keys: Path | None,
    settings: dict[str, Any],
    *,
    proxy: str | None = None,
    ca: Path | None = None,
    strict: bool,
    as_json: bool,
) -> int:
    if any(":" not in header for header in headers):
        raise SetupError("Write a header as 'Name: value'.")
    common: dict[str, Any] = {"url": url, "headers": dict(header.split(":", 1) for header in headers)}
    common |= {"proxy": proxy, "ca": ca}
    if protocol not in (None, "mcp", "a2a") or (keys and protocol == "mcp"):
        raise SetupError("--protocol is mcp or a2a, and --trusted-keys is for a2a.")
    described = {"mcp": MCP(None, **common), "a2a": A2A(trusted_keys=keys or (), **common)}  # type: ignore[arg-type]
    guild = settings["source"] == "guild"  # The Guild detects the protocol itself.
    kinds = ["mcp"] if guild else [protocol] if protocol else ["a2a"] if keys else list(described)
    secrets = Secrets(described["mcp"].secrets())
    gate = Gate(Preflight(**settings, **{"policy": PreflightPolicy()} if strict else {}))  # type: ignore[arg-type]
    tries = [gate.examine(name_servers([described[kind]], secrets)) for kind in kinds]
    found = max((findings[0] for findings in run_blocking(gather_or_cancel(tries))), key=_closeness)
    print(secrets.redact(_as_json(found, guild=guild) if as_json else _as_table(found, guild=guild)))
    return 0 if found.decision else 1


def _closeness(found: Finding) -> tuple[int, int]:
    """Of two protocols that were tried, the one that got further is the one that the endpoint speaks."""
    statuses = [check.status for check in found.observation.checks]
    return statuses.count("proven"), -statuses.count("failed")


def _as_table(found: Finding, *, guild: bool) -> str:
    seen = found.observation
    how = (
        "as Agent Guild sees it"
        if guild
        else f"probed as {found.server.kind.upper()}{f' at {seen.address}' if seen.address else ''}"
    )
    rows = [f"  {check.status:8} {check.name:22} {check.detail}".rstrip() for check in seen.checks]
    reasons = [f"  {reason}" for reason in found.decision.reasons]
    reasons += [f"  It redirects to {seen.redirect}"] if seen.redirect else []
    return escape_controls(
        "\n".join([f"{seen.endpoint}, {how}", *rows, "Allowed." if found.decision else "Denied:", *reasons])
    )


def _as_json(found: Finding, *, guild: bool) -> str:
    decision = {
        "allowed": found.decision.allowed,
        "reasons": [{"check": it.check, "text": it.text, "setting": it.setting} for it in found.decision.reasons],
        "protocol": None if guild else found.server.kind,
    }
    return json_for_stdout(json.dumps(decision | found.observation.to_data(), ensure_ascii=False))
