"""The commands that act on a saved run: `resume`, `approve`, `deny`, `resolve`, `export` and `replay`."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ..errors import SetupError
from ..events import Resolution
from ..journal import saved
from ..journal.origin import is_python_name
from ..providers.table import PROVIDERS, key_from_environment
from ..redaction import Secrets
from ..run.waits import Wait, command
from ..terminal import inert, shown_arguments
from ..threads import run_blocking
from .journals import agent_of, chosen_journal, journal_option


def resume(run_id: str, journal: str | None, agent: str | None, *, as_json: bool) -> int:
    from .run import present

    path = chosen_journal(journal)
    started = run_blocking(saved.read_state(path, run_id)).started
    stream = agent_of(started.origin, agent, path).resume_stream(run_id)
    return present(stream, path, as_json=as_json, resume_options=f" --agent {shlex.quote(agent)}" if agent else "")


def _secrets_for(text: str | None, journal: Path, run_id: str) -> Secrets:
    """What a person types is saved too, so it is redacted with as many of the agent's secrets as are known here."""
    if text:
        from ..files.agent_file import offline

        offline.set(True)
        origin = run_blocking(saved.read_state(journal, run_id)).started.origin
        with suppress(SetupError):
            return agent_of(origin, None, journal)._plan.secrets  # type: ignore[no-any-return]
    return Secrets(map(key_from_environment, PROVIDERS))


def approve(run_id: str, call: str | None, answer: str | None, journal: str | None) -> None:
    path = chosen_journal(journal)
    wait = run_blocking(saved.approve(path, run_id, call, answer, _secrets_for(answer, path, run_id)))
    _confirm("Approved" if answer is None else "Answered", wait, run_id, path)


def deny(run_id: str, call: str | None, reason: str, journal: str | None) -> None:
    path = chosen_journal(journal)
    wait = run_blocking(saved.deny(path, run_id, call, reason, _secrets_for(reason, path, run_id)))
    _confirm("Denied", wait, run_id, path)


def resolve(
    run_id: str, call: str | None, flags: dict[Resolution, bool], result: str | None, journal: str | None
) -> None:
    outcomes = [outcome for outcome, given in flags.items() if given]
    if len(outcomes) != 1:
        raise SetupError("Give exactly one of --happened, --retry and --abort.")
    path = chosen_journal(journal)
    wait = run_blocking(saved.resolve(path, run_id, call, outcomes[0], result, _secrets_for(result, path, run_id)))
    _confirm(f"Resolved ({outcomes[0]})", wait, run_id, path)


def _confirm(verb: str, wait: Wait, run_id: str, journal: Path) -> None:
    what = f"{wait.name} {shown_arguments(wait.arguments)}" if wait.name else "the answer"
    print(inert(f"{verb}: {what}\nNext: {command('resume', journal_option(journal), run_id)}"), file=sys.stderr)


def export(run_id: str, file: Path, journal: str | None) -> None:
    from ..journal.replay import export_run

    if file.exists():
        raise SetupError(f"{file} exists. Name another file.")
    export_run(run_blocking(saved.read_state(chosen_journal(journal), run_id)), file)
    print(inert(f"Wrote {file}. It holds the whole conversation: read it before you share it."), file=sys.stderr)


def replay(file: Path, agent: str | None) -> None:
    from ..files.agent_file import offline
    from ..journal.replay import read_recording, replay
    from ..run.state import fold
    from .loading import lacks_a_model
    from .view import print_answer

    events = read_recording(file)
    started = fold(events[:1]).started
    origin = started.origin
    # A recording may come from anyone, and naming a module in it would run that person's choice of code.
    if not agent and origin and origin.source and is_python_name(origin.source):
        raise SetupError(
            f"The run's agent was Python code. If you trust it, pass --agent {shlex.quote(origin.source)}."
        )
    offline.set(True)
    if origin and not origin.model and (source := agent or origin.source) and lacks_a_model(Path(source)):
        origin = replace(origin, model=started.model)  # A key chose it, and there is none here.
    result = run_blocking(replay(agent_of(origin, agent, None)._plan, events))
    print(f"Every request matches the recording, and the run ends as {result.status}.", file=sys.stderr)
    if result.ok:
        print_answer(result)
