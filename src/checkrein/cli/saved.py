"""The commands that act on a saved run: `resume`, `approve`, `deny`, `resolve`, `export` and `replay`."""

import os
import shlex
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..errors import SetupError
from ..events import Origin, Resolution
from ..journal import saved
from ..journal.address import Address
from ..journal.origin import is_python_name
from ..journal.project import locate
from ..journal.submissions import assignment, started
from ..providers.table import PROVIDERS, key_from_environment
from ..redaction import Secrets
from ..run.waits import Wait, command
from ..terminal import inert, shown_arguments
from ..threads import run_blocking
from .journals import agent_of, chosen_journal, enter, in_journal, journal_option

if TYPE_CHECKING:
    from .cluster import Cluster


def is_for_workers(run_id: str, journal: str | None) -> bool:
    """Whether the run was given to workers, and the environment says where they are."""
    has_address = os.environ.get("TEMPORAL_ADDRESS")
    return bool(has_address and in_journal(chosen_journal(journal), partial(assignment, run_id=run_id)))


def resume(run_id: str, given: str | None, agent: str | None, cluster: "Cluster | None", *, as_json: bool) -> int:
    from .run import present

    journal = chosen_journal(given)
    if cluster:
        remote = cluster.agent(Path(agent), given) if agent else cluster.for_saved(journal, run_id)
        return cluster.present(remote, remote.resume_stream(run_id), as_json=as_json)
    if not agent and in_journal(journal, partial(assignment, run_id=run_id)):
        raise SetupError(f"The run {run_id!r} is the workers'. Pass --temporal ADDRESS or, to run it here, --agent.")
    stream = agent_of(_origin(journal, run_id), agent, journal).resume_stream(run_id)
    return present(stream, journal, as_json=as_json, resume_options=f" --agent {shlex.quote(agent)}" if agent else "")


def _origin(journal: Address, run_id: str) -> Origin | None:
    return first.origin if (first := in_journal(journal, partial(started, run_id=run_id))) else None


def _secrets_for(text: str | None, journal: Address, run_id: str) -> Secrets:
    """What a person types is saved too, so it is redacted with as many of the agent's secrets as are known here."""
    if text:
        from ..files.agent_file import offline

        offline.set(True)
        with suppress(SetupError):
            return agent_of(_origin(journal, run_id), None, journal)._plan.secrets  # type: ignore[no-any-return]
    return Secrets(map(key_from_environment, PROVIDERS))


def approve(run_id: str, call: str | None, answer: str | None, journal: str | None, cluster: "Cluster | None") -> None:
    path = chosen_journal(journal)
    wait = run_blocking(saved.approve(path, run_id, call, answer, _secrets_for(answer, path, run_id)))
    _confirm("Approved" if answer is None else "Answered", wait, run_id, path, cluster)


def deny(run_id: str, call: str | None, reason: str, journal: str | None, cluster: "Cluster | None") -> None:
    path = chosen_journal(journal)
    wait = run_blocking(saved.deny(path, run_id, call, reason, _secrets_for(reason, path, run_id)))
    _confirm("Denied", wait, run_id, path, cluster)


def resolve(
    run_id: str,
    call: str | None,
    flags: dict[Resolution, bool],
    result: str | None,
    journal: str | None,
    cluster: "Cluster | None",
) -> None:
    outcomes = [outcome for outcome, given in flags.items() if given]
    if len(outcomes) != 1:
        raise SetupError("Give exactly one of --happened, --retry and --abort.")
    path = chosen_journal(journal)
    wait = run_blocking(saved.resolve(path, run_id, call, outcomes[0], result, _secrets_for(result, path, run_id)))
    _confirm(f"Resolved ({outcomes[0]})", wait, run_id, path, cluster)


def _confirm(verb: str, wait: Wait, run_id: str, journal: Address, cluster: "Cluster | None") -> None:
    what = f"{wait.name} {shown_arguments(wait.arguments)}" if wait.name else "the answer"
    print(inert(f"{verb}: {what}"), file=sys.stderr)
    lead, then, options = "Next", "resume", journal_option(journal)
    if cluster:
        options += cluster.options
        if run_blocking(cluster.for_saved(journal, run_id)._wake(run_id)):
            lead, then = "It goes on once nothing else waits. To watch", "follow"
    elif in_journal(journal, partial(assignment, run_id=run_id)):
        lead, options = "Its workers notice within five minutes. To wake it now", options + " --temporal ADDRESS"
    print(inert(f"{lead}: {command(then, options, run_id)}"), file=sys.stderr)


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

    recording = read_recording(file)
    started = fold(recording.events[:1]).started
    origin = started.origin
    if not agent and origin and origin.source:
        found = locate(origin, file, is_export=True)
        # A recording may come from anyone, and naming a module in it would run that person's choice of code.
        if is_python_name(agent := found.source or ""):
            raise SetupError(f"The run's agent was Python code. If you trust it, pass --agent {shlex.quote(agent)}.")
        enter(found.folder)
    offline.set(True)
    if origin and not origin.model and agent and lacks_a_model(Path(agent)):
        origin = replace(origin, model=started.model)  # A key chose it, and there is none here.
    result = run_blocking(replay(agent_of(origin, agent, None)._plan, recording))
    print(f"Every request matches the recording, and the run ends as {result.status}.", file=sys.stderr)
    if result.ok:
        print_answer(result)
