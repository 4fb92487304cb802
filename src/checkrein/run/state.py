"""The state of a run: a fold over its events, with no I/O."""

from collections import Counter
from typing import Any

from .. import events as e
from ..history import INTERRUPTED
from ..messages import Media, Outcome, ToolCall, ToolResult
from ..preflight import Observation
from ..result import Result
from .conversation import Conversation
from .ledger import CallRecord, Spending


class State:
    started: e.RunStarted

    def __init__(self, conversation: Conversation | None = None) -> None:
        self.events: list[e.Recorded] = []
        self.conversation = conversation or Conversation()
        self.spending = Spending()
        self.calls = CallRecord(self.conversation.messages)
        self.children: dict[str, State] = {}
        self.media: list[Media] = []
        self.turns = 0
        self.requested: e.ModelRequested | None = None
        self.response: e.ModelResponded | None = None
        self.answer_pending = False
        """The last response is an answer, or a fragment of one, that has not been judged."""
        self.baseline: tuple[int, int] | None = None
        """The size of the last request whose usage arrived, and the tokens that it and its reply came to."""
        self.retries: list[e.RequestRetried] = []
        """The failed attempts at the coming model call."""
        self.rejections: Counter[str] = Counter()
        self.retry_count = 0
        self.tool_media = True
        self.evidence: dict[tuple[str, str], dict[str, Any]] = {}
        self.observed: set[tuple[str, str]] = set()
        """The server and time of each observation that this run itself has recorded."""
        self.denied: dict[str, str] = {}
        """Servers that the gate now denies, and why."""
        self.withheld: dict[str, str] = {}
        """Tools whose definitions have changed."""
        self.failed_assertion: str | None = None
        self.ended: e.RunEnded | None = None
        self._started_calls: set[str] = set()

    @property
    def calls_to_make(self) -> list[ToolCall]:
        if not self.response or self.response.finish != "tool_calls":
            return []
        return [call for call in self.conversation.open_calls.values() if call.name != self.started.finishing_tool]

    def apply(self, event: e.Recorded) -> None:
        self.events.append(event)
        self._count(event)
        match event:
            case e.ModelRequested():
                self.requested = event
                self.retry_count = self.rejections.total()  # A retry that a limit blocked does not count.
            case e.ModelResponded():
                self._respond(event)
            case e.ToolStarted():
                self._started_calls.add(event.call_id)
            case e.ToolFinished():
                self.calls.add(self.conversation.open_calls[event.call_id], event.outcome)
                self.conversation.add_finished(event)
            case e.RunStarted():
                self.started = event
                self.conversation.add_prompt(event.prompt, keep_remarks=not event.guarded)
            case e.RequestRetried():
                self._prepare_retry(event)
            case e.ContextShrunk():
                self.conversation.shrink(event.cuts)
                self.baseline = None
            case e.AnswerRejected():
                self._reject(event)
            case e.EndpointObserved():
                self.observed.add((event.server, event.observation["observed_at"]))
                self.denied[event.server] = "" if event.allowed else event.decision
            case e.ToolWithheld():
                self.withheld[event.name] = event.reason
            case e.AssertionFailed():
                self.failed_assertion = event.message
            case e.SubAgentEvent():
                child = self.child(event.run_id)
                child.apply(event.event)
                self.calls.unknown |= child.calls.unknown
            case e.RunEnded():
                self._end(event)

    def child(self, run_id: str) -> "State":
        if run_id not in self.children:
            self.children[run_id] = State()
        return self.children[run_id]

    def _count(self, event: e.Recorded) -> None:
        """What sub-agents spend and find is their parents' too."""
        match event.innermost:
            case e.ModelRequested() as requested:
                self.spending.reserve(requested)
            case e.ModelResponded() as responded:
                self.spending.settle(responded)
                self.media += [part for part in responded.message.content if isinstance(part, Media)]
            case e.RequestFailed() as failed:
                self.spending.settle(failed)
            case e.ToolFinished() as finished:
                self.media += finished.media
            case e.EndpointObserved(observation=seen):
                self.evidence[seen["endpoint"], seen["observed_at"]] = seen

    def _respond(self, event: e.ModelResponded) -> None:
        self.turns += 1
        self.retries = []
        self.response = event
        self.calls.next_turn()
        finishes = any(call.name == self.started.finishing_tool for call in event.tool_calls)
        self.answer_pending = event.finish != "tool_calls" or finishes
        if self.requested and event.usage.input_tokens:
            self.baseline = self.requested.size, event.usage.total_tokens
        if event.finish != "refusal":  # A refusal left in the history draws the same refusal again.
            self.conversation.add_reply(event.message)

    def _prepare_retry(self, event: e.RequestRetried) -> None:
        self.retries.append(event)
        if event.kind == "malformed_call":
            self.conversation.add_feedback(f"Your last reply was refused. {event.reason} Try again.")
        elif event.kind == "media":
            self.tool_media = False
        elif event.kind == "stale_thinking":
            self.conversation.forget_thinking()
            self.baseline = None

    def _reject(self, event: e.AnswerRejected) -> None:
        self.answer_pending = False
        self.rejections[event.cause] += 1
        if not self.conversation.open_calls:
            self.conversation.add_feedback(event.feedback)
        for call in list(self.conversation.open_calls.values()):
            self._close(call, event.feedback, "error")
        self.conversation.withdraw_reply(self.started.finishing_tool)

    def _end(self, event: e.RunEnded) -> None:
        self.ended = event
        accepted = event.status in e.OK_STATUSES
        for call in list(self.conversation.open_calls.values()):
            if accepted:
                self._close(call, "Accepted.", "ok")
            elif call.id in self._started_calls:
                self._close(call, INTERRUPTED, "unknown")
            else:
                self._close(call, "The call was not made: the run ended first.", "not_run")
        refused = self.response and self.response.finish == "refusal"
        if self.answer_pending and self.started.holds_answers and not (accepted or refused):
            self.conversation.withdraw_reply(self.started.finishing_tool)

    def _close(self, call: ToolCall, text: str, outcome: Outcome) -> None:
        self.calls.add(call, outcome)
        self.conversation.add_result(ToolResult(call.id, call.name, text, outcome))

    def result(self, output: Any = None) -> Result[Any]:
        assert self.ended
        answer, guarded = self.ended.answer, self.started.guarded
        last_words = self.response.text if self.response and not guarded else ""
        return Result(
            run_id=self.started.run_id,
            status=self.ended.status,
            reason=self.ended.reason,
            text=last_words if answer is None else answer,
            thinking="\n\n".join(
                filter(None, [one.thinking for one in self.events if isinstance(one, e.ModelResponded)])
            ),
            confidence=self.ended.confidence,
            turns=self.turns,
            retry_count=self.retry_count,
            guardrails_passed=answer is not None or not guarded,
            usage=self.spending.usage,
            cost_usd=self.spending.cost_usd,
            unreported_usd=self.spending.unreported_usd,
            media=self.media,
            events=self.events,
            # Redacting a secret from a report changes its digest.
            evidence=[Observation.from_data(data, check_digest=False) for data in self.evidence.values()],
            _output=output,
            _messages=tuple(self.conversation.accepted()),
        )
