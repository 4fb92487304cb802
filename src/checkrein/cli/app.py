"""The commands and their options. Each loads what it needs when it runs, so that `--help` starts at once."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._base.errors import CheckreinError, DefinitionsChanged, EndpointDenied, ServerError, SetupError
lazy from . import audit
lazy from .backtest import backtest_file

if TYPE_CHECKING:
    from .cluster import Cluster

app = typer.Typer(
    help="An agent loop that checks before it acts.",
    epilog="Exit codes: 0 ok, 1 not ok, 2 bad usage or set-up, 3 waiting for a person, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Typer's tracebacks would print local variables, keys among them.
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The agent file, or module:attr.", show_default=False)]
Model = Annotated[str | None, typer.Option(metavar="PROVIDER/MODEL", help="Use this model in place of the file's.")]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.", show_default=False)]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decided, for the record.")]
Call = Annotated[str | None, typer.Argument(metavar="CALL", help="Needed only if several calls wait.")]
Journal = Annotated[
    str | None, typer.Option(metavar="PATH|URL", help="A SQLite file or postgresql:// URL, if not the default.")
]
AgentSource = Annotated[
    str | None, typer.Option("--agent", help="The agent's file or module:attr, if not as recorded.")
]
Temporal = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this server, in place of $TEMPORAL_ADDRESS.")
]
Namespace = Annotated[str | None, typer.Option(help="Temporal's namespace, if not the default.")]
TaskQueue = Annotated[str | None, typer.Option(help="The workers' task queue, if not checkrein.")]
Detach = Annotated[bool, typer.Option("--detach", help="Leave the run to workers, and print its id.")]
LoginSource = Annotated[str, typer.Argument(metavar="FILE|URL", help="An agent file, or the server's URL.")]
ServerName = Annotated[str | None, typer.Argument(metavar="SERVER", help="Needed only if the file has several.")]
Context = Annotated[
    str | None, typer.Option(metavar="JSON", help='Whom the run is for, such as {"customer": 7}; tools read it.')
]
ContextFilter = Annotated[
    str | None, typer.Option(metavar="JSON", help='Only runs whose context has these values, such as {"customer": 7}.')
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _workers(address: str | None, namespace: str | None, queue: str | None = None, detach: bool = False) -> Cluster:
    """Every command finds Temporal by this one rule."""
    from .cluster import Cluster

    return Cluster(address or os.environ.get("TEMPORAL_ADDRESS") or "localhost:7233", namespace, queue, detach)


def _cluster(
    address: str | None, namespace: str | None, queue: str | None = None, detach: bool = False, *, implied: bool = False
) -> Cluster | None:
    """The workers, if an option asks for them or the run is theirs. The variable alone sends no new run away."""
    return _workers(address, namespace, queue, detach) if implied or address or namespace or queue or detach else None


def _cluster_of(run_id: str, journal: str | None, address: str | None, namespace: str | None) -> Cluster | None:
    from .saved import is_for_workers

    return _cluster(address, namespace, implied=is_for_workers(run_id, journal))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"checkrein {version('checkrein')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    import logging

    # With no handler, Python prints the libraries' tracebacks, and the servers' raw text in them.
    logging.getLogger().addHandler(logging.NullHandler())


@app.command()
def run(
    file: File,
    prompt: Annotated[
        str | None, typer.Argument(metavar="PROMPT", help="Replaces the file's prompt; - reads stdin.")
    ] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option("--attach", "-a", metavar="PATH", help="Add an image, PDF or text file; - adds stdin."),
    ] = None,
    model: Model = None,
    run_id: Annotated[str | None, typer.Option("--id", help="The run's id. The same id again resumes it.")] = None,
    context: Context = None,
    journal: Journal = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as one JSON object.")] = False,
    temporal: Temporal = None,
    namespace: Namespace = None,
    task_queue: TaskQueue = None,
    detach: Detach = False,
) -> None:
    """Run an agent once.

    The answer goes to stdout, and progress to stderr.
    """
    from .run import run_file

    cluster = _cluster(temporal, namespace, task_queue, detach)
    raise typer.Exit(run_file(file, prompt, attach or [], model, run_id, context, journal, cluster, as_json=as_json))


@app.command()
def chat(
    file: File,
    model: Model = None,
    chat_id: Annotated[str | None, typer.Option("--id", help="Continue this saved conversation, or start it.")] = None,
    context: Context = None,
    journal: Journal = None,
) -> None:
    """Talk with an agent.

    Ctrl-C stops a turn; Ctrl-D leaves.
    """
    from .chat import chat_with

    raise typer.Exit(chat_with(file, model, chat_id, context, journal))


@app.command()
def check(file: File) -> None:
    """Validate an agent file and list its tools, with their rules.

    This starts the file's servers, but calls no model.
    """
    from .check import check_file

    check_file(file)


@app.command()
def backtest(
    file: File,
    journal: Journal = None,
    context: ContextFilter = None,
    all_agents: Annotated[bool, typer.Option("--all-agents", help="Take in other agents' runs too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List saved calls that today's rules would ask about or deny.

    This calls no model or tool, and changes nothing.
    """
    backtest_file(file, journal, context, all_agents=all_agents, as_json=as_json)


@app.command()
def preflight(
    url: Annotated[str, typer.Argument(metavar="URL", help="An MCP server or an A2A agent.", show_default=False)],
    protocol: Annotated[str | None, typer.Option(metavar="mcp|a2a", help="By default, both are tried.")] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="HEADER", help="Such as 'Authorization: Bearer ...'.")
    ] = None,
    trusted_keys: Annotated[Path | None, typer.Option(help="A JWK set that may sign the agent's card.")] = None,
    proxy: Annotated[str | None, typer.Option(metavar="URL", help="An HTTP proxy to go through.")] = None,
    ca: Annotated[Path | None, typer.Option(help="A PEM file of certificate authorities to trust too.")] = None,
    guild: Annotated[bool, typer.Option("--guild", help="Ask Agent Guild, which learns the URL.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Require every check to be proven.")] = False,
    timeout: Annotated[float, typer.Option(help="Seconds, at most 30.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check an endpoint without starting any work there.

    Exits 0 if an agent would be allowed to use it, and 1 if not.
    """
    from .preflight import probe

    settings = {"source": "guild" if guild else "local", "timeout_seconds": timeout}
    raise typer.Exit(
        probe(
            url,
            protocol and protocol.lower(),
            header or [],
            trusted_keys,
            settings,
            proxy=proxy,
            ca=ca,
            strict=strict,
            as_json=as_json,
        )
    )


@app.command()
def lock(
    file: File,
    check: Annotated[bool, typer.Option("--check", help="Write nothing; exit 1 if anything differs.")] = False,
) -> None:
    """Pin the tools of an agent file's servers as they are now."""
    from .lock import lock_file

    raise typer.Exit(lock_file(file, check=check))


@app.command()
def login(source: LoginSource, server: ServerName = None) -> None:
    """Log in to a hosted MCP server, in the browser."""
    from .login import log_in

    log_in(source, server)


@app.command()
def logout(source: LoginSource, server: ServerName = None) -> None:
    """Delete and revoke the login to an MCP server."""
    from .login import log_out

    log_out(source, server)


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The agent file to write.")] = Path("agent.yaml"),
    source: Annotated[
        Path | None, typer.Option("--from", help="Import the servers of an mcpServers JSON file.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="PROVIDER/MODEL", help="The model to name.")] = None,
) -> None:
    """Write a new agent file."""
    from .init import write_agent_file

    write_agent_file(file, source, model)


@app.command()
def runs(
    journal: Journal = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")] = 20,
    status: Annotated[str | None, typer.Option(help="Only these, such as paused or interrupted.")] = None,
    context: ContextFilter = None,
    as_json: AsJson = False,
    prune: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Delete finished runs older than this.")
    ] = None,
    unfinished: Annotated[bool, typer.Option("--unfinished", help="Also prune runs that could be resumed.")] = False,
) -> None:
    """List saved runs, newest first, or delete old ones."""
    from .audit import list_runs, prune_runs

    if unfinished if prune is None else status or as_json or context is not None:
        raise SetupError("--unfinished goes with --prune; --context, --status and --json do not.")
    if prune is None:
        list_runs(journal, limit, status, context, as_json=as_json)
    else:
        prune_runs(journal, prune, unfinished=unfinished)


@app.command()
def waiting(journal: Journal = None, context: ContextFilter = None, as_json: AsJson = False) -> None:
    """List what paused runs wait for."""
    audit.list_waits(journal, context, as_json=as_json)


@app.command()
def spend(journal: Journal = None, context: ContextFilter = None, as_json: AsJson = False) -> None:
    """Sum what saved runs have cost."""
    audit.show_spend(journal, context, as_json=as_json)


@app.command()
def delete(
    run_id: Annotated[str | None, typer.Argument(metavar="ID", help="One run, and later sends of its chat.")] = None,
    context: ContextFilter = None,
    chat: Annotated[str | None, typer.Option(metavar="ID", help="Every send of this chat.")] = None,
    journal: Journal = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    compact: Annotated[bool, typer.Option(help="Rewrite the files, so that no byte is left.")] = True,
    as_json: AsJson = False,
) -> None:
    """Erase a run, a chat or a customer from the journal."""
    raise typer.Exit(audit.delete_runs(journal, context, chat, run_id, confirmed=yes, compact=compact, as_json=as_json))


@app.command()
def compact(journal: Journal = None) -> None:
    """Rewrite the journal's files without what was deleted."""
    audit.compact(journal)


@app.command()
def show(
    run_id: RunId,
    journal: Journal = None,
    as_json: AsJson = False,
    html: Annotated[bool, typer.Option("--html", help="Print a page that stands alone.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Check the hash chain; exit 1 if it is broken.")] = False,
) -> None:
    """Show a saved run's timeline."""
    if as_json + html + verify > 1:
        raise SetupError("Give only one of --json, --html and --verify.")
    if verify:
        raise typer.Exit(audit.verify(run_id, journal))
    audit.show(run_id, journal, "json" if as_json else "html" if html else "text")


@app.command()
def resume(
    run_id: RunId,
    journal: Journal = None,
    agent: AgentSource = None,
    as_json: AsJson = False,
    temporal: Temporal = None,
    namespace: Namespace = None,
    task_queue: TaskQueue = None,
    detach: Detach = False,
) -> None:
    """Go on with a saved run, repeating nothing that finished."""
    from . import saved

    implied = not agent and saved.is_for_workers(run_id, journal)
    cluster = _cluster(temporal, namespace, task_queue, detach, implied=implied)
    raise typer.Exit(saved.resume(run_id, journal, agent, cluster, as_json=as_json))


@app.command()
def approve(
    run_id: RunId,
    call: Call = None,
    answer: Annotated[str | None, typer.Option(help="The answer, if the agent asked a question.")] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="The whole arguments to make the call with instead.")
    ] = None,
    by: By = None,
    journal: Journal = None,
    temporal: Temporal = None,
    namespace: Namespace = None,
) -> None:
    """Approve a waiting call or answer. The next resume acts on it."""
    from . import saved

    saved.approve(run_id, call, answer, arguments, by, journal, _cluster_of(run_id, journal, temporal, namespace))


@app.command()
def deny(
    run_id: RunId,
    call: Call = None,
    reason: Annotated[str, typer.Option(help="What to tell the model.")] = "",
    by: By = None,
    journal: Journal = None,
    temporal: Temporal = None,
    namespace: Namespace = None,
) -> None:
    """Deny a waiting call or answer."""
    from . import saved

    saved.deny(run_id, call, reason, by, journal, _cluster_of(run_id, journal, temporal, namespace))


@app.command()
def resolve(
    run_id: RunId,
    call: Call = None,
    happened: Annotated[bool, typer.Option("--happened", help="It took effect.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Make it again.")] = False,
    abort: Annotated[bool, typer.Option("--abort", help="End the run as failed.")] = False,
    result: Annotated[str | None, typer.Option(help="With --happened: the result to give the model.")] = None,
    by: By = None,
    journal: Journal = None,
    temporal: Temporal = None,
    namespace: Namespace = None,
) -> None:
    """Say what became of a call that was in flight at a crash."""
    from . import saved

    cluster = _cluster_of(run_id, journal, temporal, namespace)
    saved.resolve(run_id, call, {"happened": happened, "retry": retry, "abort": abort}, result, by, journal, cluster)


@app.command(epilog="The API key is read from TEMPORAL_API_KEY, and turns TLS on.")
def worker(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Agent files, or module:attr.")],
    temporal: Temporal = None,
    journal: Journal = None,
    namespace: Namespace = None,
    task_queue: TaskQueue = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="The most runs at once.")] = 100,
    drain_seconds: Annotated[
        float, typer.Option(min=0, metavar="N", help="How long calls in flight get after SIGTERM.")
    ] = 25,
    tls: Annotated[bool, typer.Option("--tls", help="Use TLS; the options below imply it.")] = False,
    tls_ca: Annotated[str | None, typer.Option(metavar="FILE", help="The server's certificate authority.")] = None,
    tls_cert: Annotated[str | None, typer.Option(metavar="FILE", help="This worker's certificate.")] = None,
    tls_key: Annotated[str | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
) -> None:
    """Serve agents on a Temporal task queue."""
    from .cluster import work

    variables = {
        "TEMPORAL_TLS": "true" if tls or tls_ca or tls_cert or tls_key else None,
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": tls_ca,
        "TEMPORAL_TLS_CLIENT_CERT_PATH": tls_cert,
        "TEMPORAL_TLS_CLIENT_KEY_PATH": tls_key,
    }
    cluster = _workers(temporal, namespace, task_queue)
    work(files, journal, cluster, variables, concurrency=concurrency, drain_seconds=drain_seconds)


@app.command()
def follow(
    run_id: RunId,
    temporal: Temporal = None,
    journal: Journal = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Watch a run that workers have. Ctrl-C leaves it running."""
    raise typer.Exit(_workers(temporal, namespace).follow(run_id, journal, as_json=as_json))


@app.command()
def cancel(run_id: RunId, temporal: Temporal = None, journal: Journal = None, namespace: Namespace = None) -> None:
    """Cancel a run that workers have. It can be resumed."""
    _workers(temporal, namespace).cancel(run_id, journal)


@app.command()
def export(run_id: RunId, file: Annotated[Path, typer.Argument(metavar="FILE")], journal: Journal = None) -> None:
    """Write a saved run to one file, for replay."""
    from . import saved

    saved.export(run_id, file, journal)


@app.command()
def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An exported run.")], agent: AgentSource = None
) -> None:
    """Run today's agent against an exported run, offline.

    No tool is executed. Exits 1, with a diff, if a request differs.
    """
    from . import saved

    saved.replay(file, agent)


@app.command()
def schema() -> None:
    """Print the JSON Schema of agent files, for editors."""
    from .init import SCHEMA

    print(SCHEMA.read_text(encoding="utf-8"), end="")


@app.command()
def demo() -> None:
    """Watch the loop work, with no key and no network."""
    from .demo.scenes import play

    raise typer.Exit(play())


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # An answer that was paid for is printed in any locale.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwinds, so that servers are stopped.
    try:
        app(prog_name="checkrein")
    except (CheckreinError, OSError) as error:
        from .._base.text import escape_controls

        print(f"error: {escape_controls(str(error))}", file=sys.stderr)
        refused = isinstance(error, EndpointDenied | DefinitionsChanged)
        sys.exit(2 if isinstance(error, SetupError | ServerError) and not refused else 1)
