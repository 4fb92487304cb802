"""A YAML file as plain data, with the line of every value."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from .._base.errors import Location, SetupError
from .._base.files import read_json, read_limited
from .._base.options import BLANK, setting_name

MOST_VALUES = 50_000  # Counted with aliases expanded. Text counts once more for every 100 characters.
DEEPEST = 100
# Elsewhere a scalar stays text and its setting's type decides, so that `1.10` or `007` is not changed on the way.
_FREE_JSON = {"arguments", "schema", "json_schema", "policy", "card", "trusted_keys", "extra_body", "hosted"}
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "map", "seq", "set", "omap", "pairs", "binary", "timestamp"}


def read_data(path: Path) -> Any:
    return Document(path, typed=True).data if path.suffix.lower() in (".yaml", ".yml") else read_json(path)


class _TooLarge(Exception):
    pass


class _Tagged(Exception):
    pass


class _Composer(Composer):
    """The parser is slow, so it stops at the limit."""

    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values += 1
        if self.values > 2 * MOST_VALUES:  # Keys are counted here too.
            raise _TooLarge
        # YAML would drop a lone `!`, and so turn the condition `! x` into its opposite.
        tag = getattr(event := self.parser.peek_event(), "tag", None)
        if tag is not None and str(tag).removeprefix("tag:yaml.org,2002:") not in _PLAIN_TAGS:
            raise _Tagged(event.start_mark.line + 1)
        return super().compose_node(parent, index)


class Document:
    def __init__(self, path: Path, content: bytes | None = None, *, typed: bool = False) -> None:
        """`content` is the part of the file to read, if not all of it."""
        self.path = path
        self._lines: dict[tuple[str, ...], int] = {}
        self._values = 0
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Composer = _Composer
        content = read_limited(path) if content is None else content
        try:
            root = self._yaml.compose(content)
            self.data = None if root is None else self._convert(root, (), typed=typed)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            raise SetupError(f"{path}:{mark.line + 1}: {_syntax_problem(error, content)}") from None
        except ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            cause = "has a control character or is not UTF-8 text"
            raise SetupError(f"{path}:{line}: The file {cause}. Save it as UTF-8.") from None
        except _Tagged as line:
            raise SetupError(f"{path}:{line}: Tags are not supported. Quote a value that starts with !.") from None
        except _TooLarge, RecursionError:
            raise SetupError(f"{path}: The file has over {MOST_VALUES:,} values or {DEEPEST} levels.") from None
        except SetupError:
            raise
        except (YAMLError, AssertionError, ValueError, LookupError, OverflowError) as error:
            raise SetupError(f"{path}: The file is not valid YAML: {error}") from None

    def place(self, location: Location) -> str:
        """`file:line` of a value or, if it is absent, of the nearest thing around it."""
        steps = tuple(map(setting_name, location))
        lines = (self._lines.get(steps[:length]) for length in range(len(steps), 0, -1))
        return f"{self.path}:{next(filter(None, lines), 1)}"

    def _convert(self, node: Node, steps: tuple[str, ...], *, typed: bool) -> Any:
        line = node.start_mark.line + 1
        self._lines.setdefault(steps, line)
        self._values += 1 + len(node.value) // 100
        if self._values > MOST_VALUES or len(steps) > DEEPEST:
            raise _TooLarge
        if isinstance(node, MappingNode):
            return self._mapping(node, steps, typed=typed)
        if isinstance(node, SequenceNode):
            items = [self._convert(item, (*steps, str(n)), typed=typed) for n, item in enumerate(node.value)]
            for item, child in zip(items, node.value, strict=True):
                if isinstance(item, str):  # An error may name an item by its value.
                    self._lines.setdefault((*steps, setting_name(item)), child.start_mark.line + 1)
            return items
        kind = str(node.tag).rpartition(":")[2]
        if kind == "null" and not node.value and steps and not typed:
            return BLANK
        if kind == "null" or (typed and kind in ("int", "float", "bool")):
            return self._yaml.constructor.construct_object(node)
        return node.value

    def _mapping(self, node: MappingNode, steps: tuple[str, ...], *, typed: bool) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key.value, str):
                raise SetupError(f"{self.path}:{line}: A key must be text. If this is a value, put it in quotes.")
            name = setting_name(key.value)
            self._values += len(name) // 100
            if key.value in own:
                raise SetupError(f"{self.path}:{line}: {key.value} is set twice.")
            if key.value == "<<":
                for base in reversed(child.value) if isinstance(child, SequenceNode) else [child]:
                    if not isinstance(base, MappingNode):
                        raise SetupError(f"{self.path}:{line}: Only a mapping can be merged with <<.")
                    merged |= self._convert(base, (*steps, name), typed=typed)
                continue
            self._lines[*steps, name] = line
            own[key.value] = self._convert(child, (*steps, name), typed=typed or name in _FREE_JSON)
        return merged | own


def _syntax_problem(error: MarkedYAMLError, content: bytes) -> str:
    said = " ".join(filter(None, [error.context, error.problem]))
    # The alias is not quoted: it may be a password that starts with *.
    said = re.sub("(?<=undefined alias) .*", "", said)
    if ":\N{NO-BREAK SPACE}".encode() in content:
        advice = " A colon is followed by a no-break space, as in text copied from a web page. Type a plain space."
    elif "alias" in said:
        advice = ' A value that starts with * needs quotes, as in allow: "*".'
    elif "'\\t'" in said:
        advice = " Indent with spaces, not tabs."
    elif "tag" in said.split():
        advice = " Quote a value that starts with !."
    elif "found '<scalar>'" in said or "got '<scalar>'" in said:
        advice = """ A value that starts with a quote needs others around all of it, as in "'a' in labels"."""
    elif "but got '['" in said:
        advice = " Inside { }, a value that holds brackets needs quotes."
    elif "mapping values" in said or "flow" in said:
        advice = " A value that holds `: ` or `${` may need quotes."
    else:
        advice = ""
    return f"Not valid YAML: {said}.{advice}"
