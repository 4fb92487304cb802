"""What is particular to a journal on a server: lost connections, and writers that really are concurrent."""

import asyncio
import itertools
from contextlib import suppress

import psycopg
import pytest

from checkrein import Agent, ChatBusy, Journal, JournalError, Mock, MockTurn, RunBusy
from checkrein.journal.database import open_database
from checkrein.journal.postgres import PostgresEngine
from checkrein.journal.pruning import prune
from tests.support.cluster import PASSWORD, pgbouncer
from tests.support.journals import everything_in, sql

pytestmark = pytest.mark.cluster
ADDING = Mock([Mock.call("add", a=1, b=2), "3"])


@pytest.fixture
def journal(postgres):
    return postgres.new_database()


def apart(url, number):
    """Another name for the database, and so another connection, as another machine has."""
    return f"{url}?application_name=machine{number}"


@pytest.mark.parametrize("went_through", [True, False])
async def test_a_connection_lost_at_every_commit_loses_and_doubles_nothing(went_through, add, journal, monkeypatch):
    execute, commits = PostgresEngine.execute, itertools.count()

    def losing(engine, query, *values):
        if query == "COMMIT" and next(commits) % 2:
            if went_through:
                execute(engine, query)
            execute(engine, "SELECT pg_terminate_backend(pg_backend_pid())")
        return execute(engine, query, *values)

    agent = Agent(ADDING, tools=[add], journal=journal)
    with monkeypatch.context() as patch:
        patch.setattr(PostgresEngine, "execute", losing)
        result = await agent.run("Go.", run_id="r")
    assert (result.output, add.calls, next(commits) > 10) == ("3", [(1, 2)], True)
    assert await agent.resume("r") == result


@pytest.mark.parametrize("comes_back", [True, False])
async def test_a_run_waits_for_a_server_that_restarts_but_not_for_ever(comes_back, postgres, journal, monkeypatch):
    monkeypatch.setattr("checkrein.journal.database.PATIENCE", 60 if comes_back else 0.1)
    made, starting = [], []

    async def act(n: int) -> None:
        made.append(n)
        if n == 1:
            postgres.stop()
            starting.extend([asyncio.create_task(asyncio.to_thread(postgres.start))] if comes_back else [])

    agent = Agent(Mock([Mock.call("act", n=1), Mock.call("act", n=2), "Done."]), tools=[act], journal=journal)
    if comes_back:
        assert ((await agent.run("Go.")).output, made) == ("Done.", [1, 2])
        await starting[0]
    else:
        try:
            with pytest.raises(JournalError, match="refused"):
                await agent.run("Go.")
        finally:
            postgres.start()
        assert made == [1]


async def test_machines_that_race_for_a_new_journal_a_run_and_a_chat(add, journal):
    script = Mock([MockTurn(calls=[Mock.call("add", a=1, b=2)], delay=0.3), "3"] * 6)  # A late send is a next one.
    agents = [Agent(script, tools=[add], journal=apart(journal, n)) for n in range(6)]
    runs = await asyncio.gather(*(agent.run("Go.", run_id="r") for agent in agents), return_exceptions=True)
    assert (add.calls, all(isinstance(run, RunBusy) or run.ok for run in runs)) == ([(1, 2)], True)
    chats = [agent.chat(id="c") for agent in agents]
    sends = await asyncio.gather(*(chat.send("Go.") for chat in chats), return_exceptions=True)
    prompts = [message for message in agents[0].chat(id="c").history if message["role"] == "user"]
    assert len(prompts) == sum(not isinstance(send, ChatBusy) for send in sends) > 0


async def test_pruning_never_takes_a_large_value_from_a_run_that_is_being_written(journal):
    agent = Agent(Mock(["large " * 2000]), journal=journal, max_turns=1, guardrails=[lambda _: None])
    pruner = Agent("mock", journal=apart(journal, 2))
    await agent.run("Go.")

    async def keep_pruning():
        async with open_database(pruner.journal.address) as database:
            while True:
                await prune(database, 0, unfinished=False)

    pruning = asyncio.create_task(keep_pruning())
    async with agent:
        assert all([(await agent.run("Go.")).ok for _ in range(30)])
    pruning.cancel()
    await asyncio.wait([pruning])
    assert pruning.cancelled()
    assert sql(journal, "SELECT * FROM blob_uses WHERE hash NOT IN (SELECT hash FROM blobs)") == []


async def test_a_row_that_someone_keeps_locked_stops_only_its_own_run(add, journal, monkeypatch):
    agent = Agent(ADDING, tools=[add], ask=["add"], journal=journal)
    await agent.run("Go.", run_id="locked")
    monkeypatch.setattr("checkrein.journal.database.PATIENCE", 2)
    with psycopg.connect(journal) as admin:
        admin.execute("SELECT * FROM checkrein.runs FOR UPDATE")
        stuck, other = await asyncio.gather(agent.resume("locked"), agent.run("Go."), return_exceptions=True)
    assert (type(stuck), "lock timeout" in str(stuck), other.status) == (JournalError, True, "paused")


async def test_a_role_needs_only_its_own_schema_and_the_programs_tables_are_left_alone(postgres, journal):
    sql(journal, "CREATE ROLE narrow LOGIN PASSWORD 'p'; CREATE SCHEMA checkrein AUTHORIZATION narrow")
    sql(journal, "CREATE TABLE public.runs (mine int)")
    agent = Agent("mock", journal=journal.replace(f"agent:{PASSWORD}", "narrow:p"))
    assert ((await agent.run("Go.", run_id="r")).ok, await agent.journal.delete(run_id="r")) == (True, 1)
    assert sql(journal, "SELECT count(*) FROM public.runs") == [(0,)]


async def test_a_role_that_may_only_read_finds_runs_that_are_not_indexed_yet(journal):
    await Agent("mock", journal=journal).run("Go.", run_id="r", context={"customer": 7})
    sql(journal, "DELETE FROM contexts; UPDATE runs SET is_indexed = FALSE")
    sql(journal, "CREATE ROLE dashboard LOGIN PASSWORD 'p' IN ROLE pg_read_all_data")
    saved = Journal(journal.replace(f"agent:{PASSWORD}", "dashboard:p"))
    assert [run["id"] for run in await saved.runs(context={"customer": 7})] == ["r"]


async def test_a_send_that_races_with_the_deletion_of_its_chat_is_never_left_without_those_before_it(journal):
    agent, eraser = Agent("mock", journal=journal), Journal(apart(journal, 2))
    async with agent, eraser.connected():
        for n in range(10):
            await (chat := await agent.open_chat(f"c{n}")).send("One.")
            sending = asyncio.create_task(chat.send("Two."))
            await asyncio.sleep(n / 1000)
            with suppress(RunBusy):
                await eraser.delete(chat=chat.id, compact=False)
            with suppress(ChatBusy):
                await sending
        assert all([await eraser.state(run["id"]) for run in await eraser.runs()])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [("UPDATE format SET version = 3", "format version 3"), ("DROP TABLE format", "another program")],
)
async def test_a_schema_that_is_not_this_format_is_refused_untouched(spoil, words, journal):
    await Agent("mock", journal=journal).run("Go.")
    sql(journal, spoil)
    before = everything_in(journal)
    with pytest.raises(JournalError, match=words):
        await Agent("mock", journal=journal).run("Go.")
    assert everything_in(journal) == before


async def test_a_wrong_password_database_or_encoding_is_named(postgres, journal):
    for url, words in [
        (journal.replace(PASSWORD, "wrong"), "password authentication failed"),
        (postgres.url("absent"), 'database "absent" does not exist'),
        (postgres.new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"), "needs UTF8"),
        (f"{journal}?sslmod=require", "sslmod"),
    ]:
        with pytest.raises(JournalError, match=words):
            await Agent("mock", journal=url).run("Go.")


async def test_the_password_is_a_secret_of_the_run(journal):
    result = await Agent("mock", journal=journal).run(f"Connect to {journal}.")
    assert PASSWORD.encode() not in everything_in(journal) + result.to_json().encode()


async def test_machines_share_a_journal_through_pgbouncer_in_transaction_mode(add, postgres, journal):
    with pgbouncer(postgres, journal) as pooled:
        agents = [Agent(ADDING, tools=[add], journal=apart(pooled, n)) for n in range(4)]

        async def work(agent):
            async with agent:
                return [await agent.run("Go.") for _ in range(8)]

        results = list(itertools.chain(*await asyncio.gather(*map(work, agents))))
        assert ([await agents[0].resume(it.run_id) for it in results], len(add.calls)) == (results, 32)
        async with open_database(agents[0].journal.address) as database:
            assert await prune(database, 0, unfinished=False) == 32
        await agents[0].journal.compact()
