"""The questions that an MCP server asks during one call, put to a person, and kept over a pause."""

import json
import logging
from typing import Any

import mcp_types as types

from ..._base.errors import CheckreinError, Pause
from ..._base.forms import Form
from ..._base.text import digest
from ...tools.context import RunContext, current_call
from ...types.events import CallSuspended, QuestionAnswered, QuestionAsked

MOST_TRIES = 3
_NO_FIELDS = {"type": "object", "properties": {}}

_log = logging.getLogger("checkrein")


class Questions:
    """One call's questions and answers. For a resumed call, it starts from what was saved at the pause."""

    def __init__(self, run: RunContext, server: str) -> None:
        assert run.approver
        self.run = run
        self._approver, self._server = run.approver, server
        self._recorder, self._call = current_call()
        waiting = self._recorder.state.waiting
        self._saved, self._reply = waiting.suspended.get(self._call.id), waiting.replies.get(self._call.id)
        self.input_required = self._saved.input_required if self._saved else None
        """The server's last result, if that asked for input. The call goes on from it."""
        self._answers = list(self._saved.answers) if self._saved else []
        """The answers that the server would need again after a pause, each under its question's digest."""
        self._unused = list(self._answers)
        self._open: tuple[str, QuestionAsked] | None = None
        self.remark = ""
        """What the model is told of a question that got no answer."""

    @property
    def was_suspended(self) -> bool:
        return self._saved is not None

    @property
    def can_ask_now(self) -> bool:
        """Whether a person can answer without a pause."""
        return self._approver.can_ask_now(self._recorder)

    async def take_reply(self) -> bool:
        """Read the reply to the question that the run paused on. False if the person did not accept."""
        if not (self._saved and self._saved.question):
            return True
        asked, question = self._saved.asked, self._saved.question
        text = self._reply.answer if isinstance(self._reply, QuestionAnswered) else None
        is_denied = self._reply is not None and text is None
        result = {"action": "decline"} if is_denied else await self._ask(asked, question, text)
        self._answers.append((asked, result))
        self._unused.append((asked, result))
        return result["action"] == "accept"

    async def answer(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        """The person's answer. Raises `Pause` if it has to come through the journal."""
        is_link = isinstance(params, types.ElicitRequestURLParams)
        schema = _NO_FIELDS if isinstance(params, types.ElicitRequestURLParams) else params.requested_schema
        link = f"\nIt wants you to open {params.url}" if isinstance(params, types.ElicitRequestURLParams) else ""
        asked = digest(json.dumps([params.message, link, schema], sort_keys=True), 32)
        if earlier := next((it for it in self._unused if it[0] == asked), None):
            self._unused.remove(earlier)
            result = earlier[1]
        else:
            try:
                how = Form(schema).instructions()
            except ValueError, TypeError, AttributeError:  # The checker tolerates some malformed schemas.
                return types.ElicitResult(**self._unanswered("its schema cannot be checked"))
            message = f"The MCP server {self._server!r} asks: {params.message}{link}\n{how}"
            question = QuestionAsked(self._call.id, message, server=self._server, schema=schema)
            result = await self._ask(asked, self._recorder.secrets.scrub(question))
            self._answers.append((asked, result))
        return types.ElicitResult(action=result["action"], content=None if is_link else result.get("content"))

    async def _ask(self, asked: str, question: QuestionAsked, text: str | None = None) -> dict[str, Any]:
        """Ask until the answer fits. `text` is an answer that has already been given."""
        if not (text is not None or self.can_ask_now or self._recorder.shared.log.can_pause):
            return self._unanswered("nobody can be asked without on_prompt, a journal or a terminal")
        form, message = Form(question.schema or {}), question.message
        for _ in range(MOST_TRIES):
            try:
                if text is None:
                    again = QuestionAsked(question.call_id, message, server=question.server, schema=question.schema)
                    text = await self._approver.ask(self._recorder, again)
            except Pause:
                self._open = asked, question
                raise
            except CheckreinError:
                raise
            except Exception as error:
                _log.exception("on_prompt raised.")
                return self._unanswered(f"asking failed with {type(error).__name__}")
            try:
                content = None if text is None else form.read(text)
            except ValueError as error:
                text, message = None, f"{question.message}\nThe last answer did not fit: {error}."
            else:
                return {"action": "decline"} if content is None else {"action": "accept", "content": content}
        return self._unanswered(f"{MOST_TRIES} answers did not fit")

    def _unanswered(self, why: str) -> dict[str, Any]:
        _log.warning("A question of the MCP server %r got no answer: %s.", self._server, why)
        self.remark = f"The server's question got no answer: {why}."
        return {"action": "cancel"}

    def next_round(self, input_required: dict[str, Any]) -> None:
        """The server has taken the answers so far, and asks for more."""
        self.input_required, self._answers, self._unused = input_required, [], []

    def suspend(self) -> None:
        """Record what a resume needs in order to go on with the call."""
        asked, question = self._open or ("", None)
        self._recorder.note(CallSuspended(self._call.id, question, asked, tuple(self._answers), self.input_required))
