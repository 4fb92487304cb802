"""Takes each run of a journal through today's rules."""

import math
from collections.abc import Mapping
from typing import Any

from ..journal.address import Address
from ..journal.index import pairs_of
from ..journal.journal import checked_filter
from ..journal.scan import each_run
from ..loop.config import AgentConfig
from ..rules.quota import Quota
from ..rules.rule import reads_calls
from ..types.backtest import Backtest
from ..types.events import RunStarted
from .ownership import Ownership
from .past_run import Conversation, PastRun, Setting
from .tally import Source, Tally


async def survey(
    config: AgentConfig, journal: Address, context: Mapping[str, Any] | None, deps: Any, *, all_agents: bool
) -> Backtest:
    wanted, ownership = pairs_of(checked_filter(context)), Ownership(config, journal)
    rules = [rule for _, agent in config.with_sub_agents() for rule in agent.settings.rules]
    setting, tally = Setting(deps, reads_calls(rules)), Tally(rules)
    has_quotas, report = any(isinstance(rule, Quota) for rule in rules), tally.report
    conversation = Conversation()
    async for run_id, events, chat, began in each_run(journal):
        if not chat or chat != conversation.chat:
            conversation = Conversation(chat)
            tally.settle(began)
        started = events[0] if events else None
        if events is None or (conversation.has_a_gap and not getattr(started, "checkpoint", None)):
            report.damaged_runs.append(run_id)
            conversation.has_a_gap, conversation.last = True, None
            continue
        if not isinstance(started, RunStarted):
            continue
        if (run_id, started.at) in setting.seen_inside:
            setting.seen_inside.remove((run_id, started.at))
            is_own = is_wanted = False
        else:
            is_wanted = wanted <= pairs_of(started.context)
            is_own = all_agents or ownership.owns(started, events)
            report.runs += is_wanted and is_own
            report.other_runs += is_wanted and not is_own
        is_judged = is_own and (is_wanted or has_quotas)
        if is_judged or chat:
            run = PastRun(run_id, config if is_judged else None, setting, conversation)
            for call in await run.play(events):
                tally.add(call, Source(chat, conversation.counts, is_wanted))
            report.skipped_calls += run.skipped * is_wanted
    tally.settle(math.inf)
    report.findings.sort(key=lambda it: it.at)
    return report
