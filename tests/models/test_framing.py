"""Our framer reads a stream as `httpx2.EventSource` does, wherever the stream is split."""

import httpx2
from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein.models.sse import Framer

values = st.text(" :a{é🙂\ufeff\u2028\x85\x0b\x0c\x1c\0", max_size=4)
names = st.sampled_from(["data", "data", "data", "event", "id", "retry", "", "Data", "data ", " data", "datas"])
lines = st.just("") | names | st.builds("{}:{}".format, names, values | st.just(" 7"))
legal = st.builds(
    lambda mark, ended, rest: (mark + "".join(line + end for line, end in ended) + rest).encode(),
    st.sampled_from(["", "\ufeff"]),
    st.lists(st.tuples(lines, st.sampled_from(["\n", "\r", "\r\n", "\n\n", "\r\n\r\n"])), max_size=12),
    lines,
)
not_utf8 = st.lists(st.sampled_from([b"data:", b"\n", b"\r", b"\xf0\x9f", b"\x99", b"\xff", b"\xef\xbb"])).map(b"".join)


def telling(events):
    """An event with no name and no data, such as a lone `id`, says nothing to a dialect."""
    return [(name or "message", data) for name, data in events if data or name not in ("", "message")]


def ours(chunks):
    framer = Framer()
    return telling(event for chunk in [*filter(None, chunks), b""] for event in framer.feed(chunk))


def theirs(stream):
    request, headers = httpx2.Request("GET", "http://127.0.0.1"), {"content-type": "text/event-stream"}
    if stream.endswith(b"\r"):  # httpx2 takes a last CR for two line ends; by the standard, that event is unfinished.
        stream += b"\n"
    response = httpx2.Response(200, headers=headers, content=iter([stream]), request=request)
    response.encoding = "utf-8-sig"
    return telling((event.event, event.data) for event in httpx2.EventSource(response))


@settings(max_examples=300)
@given(legal | not_utf8, st.sets(st.integers(0, 99)))
def test_the_events_are_those_of_httpx2_at_every_split(stream, cuts):
    expected, size = theirs(stream), len(stream)
    for at in range(size + 1):
        assert ours([stream[:at], stream[at:]]) == expected
    for starts in (range(size), sorted({0, *cuts})):
        assert ours(stream[start:end] for start, end in zip(starts, [*starts[1:], size], strict=False)) == expected


def test_an_event_is_given_as_soon_as_its_last_byte_arrives():
    assert Framer().feed(b"event: a\r\ndata: 1\r\n\r\ndata: 2\n") == [("a", "1")]
