"""Saves samples of today's formats in a new folder: `python -m tests.formats.save tests/formats/v2`."""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from checkrein.temporal import TemporalAgent
from tests.formats import agents
from tests.servers.remotes import Remotes
from tests.support.cluster import PostgresServer, temporal_server
from tests.support.needs import ROOT

DIES = "import sys, tests.formats.agents as it; it.paying(sys.argv[1]).run_sync('Pay 7.', run_id=sys.argv[2])"


async def fill(journal, remotes, temporal, folder):
    busy = agents.busy(
        journal, remotes.mcp().url, remotes.a2a(task=True, delay=0.2).url, lock=folder / "checkrein.lock"
    )
    for run_id in ("approval", "finished"):
        await busy.run(["Go.", agents.PHOTO], run_id=run_id, context={"customer": 7})
    await busy.approve("finished")
    assert (await busy.resume("finished")).ok
    busy.export("finished", folder / "run.json")

    for run_id in ("unknown", "resolved"):
        variables = os.environ | {"DIE_WHILE_PAYING": "1", "PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-c", DIES, journal, run_id], env=variables, check=True)
        await agents.paying(journal).resume(run_id)
    await agents.paying(journal).resolve("resolved", outcome="happened", result="Paid before.")
    await TemporalAgent(agents.paying(journal), temporal).start("Pay 7.", run_id="queued", context={"customer": 8})

    asking = agents.asking(journal)
    for run_id in ("question", "answer"):
        await asking.run("Ask.", run_id=run_id)
    await asking.approve("answer", answer="Light blue.")
    await asking.resume("answer")
    await agents.spending(journal, turns=1).run("Pay 9.", run_id="limit")

    chat = agents.chatting(journal).chat(id="chat")
    chat.add_to_history("Hello.", "Hello!")
    await chat.send("France?", run_id="first-send")
    await chat.send("Germany?", run_id="second-send")
    (folder / "history.json").write_text(json.dumps(chat.history, indent=1) + "\n")


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as db:
        names = ("application_id", "user_version", "journal_mode")
        marks = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        return "\n".join([*marks, *db.iterdump(), ""])


def dump_postgres(url):
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    return re.sub(r"(?m)^(--|\\|$).*\n", "", dump)  # Only psql reads the backslash commands.


def main(folder):
    folder.mkdir()
    with (
        PostgresServer() as postgres,
        Remotes() as remotes,
        tempfile.TemporaryDirectory() as scratch,
        chdir("/"),  # A run records its working folder.
    ):
        stores = [("sqlite", f"{scratch}/runs.db", dump_sqlite), ("postgres", postgres.new_database(), dump_postgres)]
        for name, journal, dump in stores:
            with temporal_server() as temporal, remotes.scope() as servers:
                asyncio.run(fill(journal, servers, temporal, folder))
            (folder / f"{name}.sql").write_text(dump(journal))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
