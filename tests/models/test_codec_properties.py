"""Whatever a model says, and however it is cut into frames, each dialect gives it back unchanged."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from checkrein import Message, ProviderError
from checkrein._base.secrets import Secrets, StreamRedactor
from checkrein.loop.settings import Settings
from checkrein.models.base import Request
from checkrein.models.errors import http_failure
from checkrein.models.http_model import HttpModel
from checkrein.models.reply import Reply
from checkrein.models.streaming import Reader
from checkrein.types.history import dump_history, load_history, pair_calls
from checkrein.types.messages import user_message
from tests.support.wire import DIALECTS, calls_in, chunk, fragment, frames, results_in, sse

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
arguments = st.dictionaries(st.text(max_size=3), values, max_size=3)
calls = st.lists(
    st.tuples(st.sampled_from(["", "a", "b", "c00000001", "x.y:0"]), st.just("add"), arguments),
    max_size=4,
    unique_by=lambda call: (call[0], *call[2]),
)
providers = st.sampled_from(list(DIALECTS))


def dialect_of(provider):
    return HttpModel(f"{provider}/m", Settings(base_url="http://127.0.0.1"))._dialect


def decode(provider, stream) -> Message:
    reply = Reply()
    Reader(dialect_of(provider), reply).take(sse(*stream).encode())
    return reply.conclude(provider, 0)[0]


@given(providers, providers, st.text(), st.text(), calls)
def test_a_reply_survives_decoding_saving_and_encoding_for_any_provider(source, target, text, thinking, made):
    message = decode(source, frames(source, text, made, thinking=thinking))
    assert (message.text, message.thinking) == (text, thinking)
    assert load_history(json.loads(json.dumps(dump_history([message])))) == [message]
    request = Request(system=None, messages=pair_calls([user_message("Go."), message, user_message("More.")]))
    body = msgspec.json.decode(msgspec.json.encode(dialect_of(target).encode(request, [])))
    assert [call[1:] for call in calls_in(body)] == [call[1:] for call in made]
    ids = [call[0] for call in calls_in(body)]
    assert [call_id for call_id, _ in results_in(body)] == ids
    assert len(set(filter(None, ids))) == len(made)


@given(st.lists(arguments, max_size=3), st.sampled_from(["index", "id", "both"]), st.booleans(), st.integers(1, 9))
def test_calls_cut_into_any_fragments_are_put_together_again(made, labelled_by, resend_name, size):
    stream = []
    for number, given_arguments in enumerate(made):
        text = json.dumps(given_arguments)
        for start in range(0, len(text), size):
            labels = {"index": number} if labelled_by != "id" else {}
            labels |= {"id": f"id{number}"} if labelled_by != "index" and not start else {}
            stream.append(fragment(text[start : start + size], "add" if resend_name or not start else None, **labels))
    assert [call.arguments for call in decode("ollama", [*stream, chunk("stop")]).tool_calls] == made


@given(st.integers(400, 599), values | st.fixed_dictionaries({"error": values, "details": values}), st.text())
def test_any_error_body_gives_an_error(status, body, retry_after):
    error = http_failure(status, {"retry-after": retry_after}, json.dumps(body).encode())
    assert isinstance(error, ProviderError)
    assert error.retry_after is None or error.retry_after >= 0


@given(st.lists(st.sampled_from(["abcdabcdef", "abcd", "ab", "a", " ", "def"])), st.integers(1, 12))
def test_streamed_redaction_never_shows_a_secret_and_changes_nothing_else(words, size):
    text, secret = "".join(words), "abcdabcdef"
    redactor = StreamRedactor(Secrets([secret]))
    shown = "".join(redactor.feed(text[at : at + size]) for at in range(0, len(text), size)) + redactor.flush()
    assert secret not in shown
    assert shown.count("[redacted]") == text.count(secret)
    assert shown == text or secret in text
