"""The commands and their options. Each loads what it needs when it runs, so that `--help` starts at once."""

import io
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import CheckreinError, DefinitionsChanged, EndpointDenied, ServerError, SetupError

app = typer.Typer(
    help="An agent loop that checks before it acts.",
    epilog="Exit codes: 0 ok, 1 not ok, 2 bad usage or set-up, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They would print local variables, keys among them.
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The agent file.", show_default=False)]
Model = Annotated[str | None, typer.Option(metavar="PROVIDER/MODEL", help="Use this model in place of the file's.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"checkrein {version('checkrein')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    file: File,
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="Replaces the file's prompt; - reads stdin.")
    ] = None,
    attach: Annotated[
        list[Path] | None, typer.Option("--attach", "-a", help="Add an image, PDF or text file; - adds stdin.")
    ] = None,
    model: Model = None,
    run_id: Annotated[str | None, typer.Option("--id", help="The run's id.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as one JSON object.")] = False,
) -> None:
    """Run an agent once.

    The answer goes to stdout, and progress to stderr.
    """
    from .run import run_file

    raise typer.Exit(run_file(file, prompt, attach or [], model, run_id, as_json=as_json))


@app.command()
def chat(file: File, model: Model = None) -> None:
    """Talk with an agent.

    Ctrl-C stops a turn; Ctrl-D leaves.
    """
    from .chat import chat_with

    raise typer.Exit(chat_with(file, model))


@app.command()
def check(file: File) -> None:
    """Validate an agent file and list its tools.

    This starts the file's servers, but calls no model.
    """
    from .check import check_file

    check_file(file)


@app.command()
def preflight(
    url: Annotated[str, typer.Argument(metavar="URL", help="An MCP server or an A2A agent.", show_default=False)],
    protocol: Annotated[str | None, typer.Option(metavar="mcp|a2a", help="By default, both are tried.")] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", help="Such as 'Authorization: Bearer ...'.")
    ] = None,
    trusted_keys: Annotated[Path | None, typer.Option(help="A JWK set that may sign the agent's card.")] = None,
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
        probe(url, protocol and protocol.lower(), header or [], trusted_keys, settings, strict=strict, as_json=as_json)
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
def init(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="The agent file to write.")] = Path("agent.yaml"),
    source: Annotated[
        Path | None, typer.Option("--from", help="Import the servers of an mcpServers JSON file.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="PROVIDER/MODEL", help="The model to name.")] = None,
) -> None:
    """Write a new agent file."""
    from .init import write_agent_file

    write_agent_file(file, source, model)


@app.command()
def schema() -> None:
    """Print the JSON Schema of agent files, for editors."""
    from .init import SCHEMA

    print(SCHEMA.read_text(encoding="utf-8"), end="")


@app.command()
def demo() -> None:
    """Watch the loop work, with no key and no network."""
    from ..demo.scenes import play

    raise typer.Exit(play())


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # An answer that was paid for is printed in any locale.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwinds, so that servers are stopped.
    try:
        app(prog_name="checkrein")
    except (CheckreinError, OSError) as error:
        from ..terminal import inert

        print(f"error: {inert(str(error))}", file=sys.stderr)
        refused = isinstance(error, EndpointDenied | DefinitionsChanged)
        sys.exit(2 if isinstance(error, SetupError | ServerError) and not refused else 1)
