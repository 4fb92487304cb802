"""A user's Python type as a JSON Schema for the model, and as the check of what the model sends."""

import inspect
import logging
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

import pydantic
import pydantic_core

from .annotations import annotated_text, field_hints
from .errors import ToolError
from .json_schema import JsonSchema
from .options import WithoutTitles, explain

log = logging.getLogger("checkrein")
_TAKE_RAW_INPUT = ("function-before", "function-wrap", "function-plain")
# How pydantic's errors name a union's member that has a function around it.
_WRAPPED_MEMBER = re.compile(r"function-\w+\[\w+\(\), (\w+)]")
_CONVERTING_SETTINGS = ("str_strip_whitespace", "str_to_lower", "str_to_upper", "coerce_numbers_to_str")


class InvalidValue(Exception):
    """Why a type refuses a value, in words for the model."""


class TypeChecker:
    """A value must fit the type's schema, except where the type has its own way to read it, and then the type."""

    def __init__(self, hint: Any, *, quote_values: bool = True, titled: bool = True) -> None:
        self._adapter = pydantic.TypeAdapter[Any](hint)
        self._quote_values, self._titled = quote_values, titled
        self.schema = self._schema_by(_Described)
        if text := annotated_text(hint):
            self.schema.setdefault("description", text)
        self.as_shown = JsonSchema(self.schema, quote_values=quote_values)

    def _schema_by(self, generator: type[WithoutTitles]) -> dict[str, Any]:
        schema = self._adapter.json_schema(schema_generator=generator)
        return {key: value for key, value in schema.items() if self._titled or key != "title"}

    @cached_property
    def bare_schema(self) -> dict[str, Any]:
        """The schema without the text of `Annotated`, which is no part of a saved run's identity."""
        return self._schema_by(WithoutTitles)

    @cached_property
    def _lenient(self) -> JsonSchema:
        try:
            return JsonSchema(self._schema_by(_Lenient), quote_values=self._quote_values)
        except LookupError:  # A `json_schema_extra` function looked for a part that the lenient schema leaves open.
            return self.as_shown

    @cached_property
    def _validator(self) -> Any:
        return validator_of(self._adapter)

    def problems(self, value: Any, /) -> list[str]:
        """Why the value has the wrong shape; empty if it has the right one. No validator of the user's runs."""
        return [] if self.as_shown.accepts(value) else self._lenient.problems(value)

    def restore(self, text: str) -> Any:
        """The user's type for JSON that was accepted once, or that the type itself wrote."""
        try:
            return self._adapter.validate_json(text)
        except pydantic.ValidationError:  # A type writes its fields' own names, and its computed fields too.
            return self._adapter.validate_json(text, by_name=True, by_alias=True, extra="ignore")

    def convert(self, value: Any) -> Any:
        """The user's type for a JSON value of the right shape. Raises `InvalidValue`."""
        try:
            # From JSON, so that strict types take their JSON forms, and the user's code gets a copy of its own.
            return self._validator.validate_json(pydantic_core.to_json(value))
        except pydantic.ValidationError as error:
            said = " ".join(words for _, words in explain(error))
            raise InvalidValue(_WRAPPED_MEMBER.sub(r"\1", said)) from None
        except ToolError as error:
            raise InvalidValue(str(error)) from None
        except Exception as error:  # Its text may hold what the model must not see.
            log.exception("A validator raised %s.", type(error).__name__)
            raise InvalidValue(f"It could not be checked: {type(error).__name__}.") from None


class _WithFields(WithoutTitles):
    """Gives one hook for the three kinds of class that have fields."""

    def amend(self, json_schema: dict[str, Any], schema: Any) -> dict[str, Any]:
        raise NotImplementedError

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return self.amend(super().model_schema(schema), schema)

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return self.amend(super().dataclass_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return self.amend(super().typed_dict_schema(schema), schema)


class _Described(_WithFields):
    """Takes the text in a field's `Annotated` as its description, unless it has one."""

    def amend(self, json_schema: dict[str, Any], schema: Any) -> dict[str, Any]:
        hints, properties = field_hints(schema.get("cls")), json_schema.get("properties", {})
        for name, paths in _fields(schema):
            shown = next((path[0] for path in paths if len(path) == 1), name)
            if shown in properties and (text := annotated_text(hints.get(name))):
                properties[shown] = {"description": text} | properties[shown]
        return json_schema


class _Lenient(_WithFields):
    """Allows anything wherever the type reads its input in a way that a JSON Schema cannot state."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)  # First, because this is what leaves out a hidden field.
        if not _reads_raw_input(schema):
            return generated
        if "ref" in schema:
            self.definitions[self.get_cache_defs_ref_schema(schema["ref"])[0]] = {}
        return {}

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        """Members that allow anything overlap, and the type's discriminator chooses among them."""
        generated = super().tagged_union_schema(schema)
        return {} if callable(schema["discriminator"]) else {"anyOf": generated.get("oneOf", [generated])}

    def amend(self, json_schema: dict[str, Any], schema: Any) -> dict[str, Any]:
        config, properties = schema.get("config", {}), json_schema.get("properties", {})
        if schema.get("custom_init") or _reads_raw_input(schema.get("schema", {})):
            return {}
        for name, paths in _fields(schema):
            if (shown := next((path[0] for path in paths if len(path) == 1), name)) not in properties:
                continue
            if any(map(config.get, _CONVERTING_SETTINGS)):
                properties[shown] = {}
            by_name = config.get("validate_by_name") or config.get("populate_by_name")
            if others := [path for path in [*paths, [name] if by_name else [shown]] if path != [shown]]:
                properties |= {path[0]: properties[shown] if len(path) == 1 else {} for path in others}
                json_schema["required"] = [key for key in json_schema.get("required", []) if key != shown]
        return json_schema


def _reads_raw_input(schema: Any) -> bool:
    kind = schema.get("type")
    return (
        kind in _TAKE_RAW_INPUT
        or (kind == "enum" and schema["cls"]._missing_.__module__ != "enum")
        or (kind == "str" and any(map(schema.get, ("strip_whitespace", "coerce_numbers_to_str"))))
    )


def _fields(schema: Any) -> Iterator[tuple[str, list[list[Any]]]]:
    """Each field's name in a class's core schema, and the paths in the input that it is read from."""
    while schema["type"].startswith("function") or schema["type"] in ("model", "dataclass"):
        if schema.get("root_model") or "schema" not in schema:
            return
        schema = schema["schema"]
    fields = schema.get("fields", {})
    for name, field in fields.items() if isinstance(fields, dict) else ((field["name"], field) for field in fields):
        alias = field.get("validation_alias") or name
        yield name, [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]


_CLASSES = ("model", "dataclass", "typed-dict")
_HOLD_SCHEMAS = ("choices", "fields", "steps")
_CLOSED = ":closed"


def validator_of(adapter: pydantic.TypeAdapter[Any]) -> Any:
    """The adapter's validator, except that anywhere within a union a class refuses the fields that it would drop."""
    has_union = False

    def rewritten(node: Any, in_union: bool) -> Any:
        nonlocal has_union
        if isinstance(node, list | tuple):
            return type(node)(rewritten(item, in_union) for item in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(kind := node.get("type"), str):  # Schemas by name or by tag.
            return {key: rewritten(child, in_union) for key, child in node.items()}
        has_union |= kind == "union"
        copy = {
            key: rewritten(child, in_union or kind == "union") if _holds_schemas(key) else child
            for key, child in node.items()
        }
        if kind == "definitions":  # One class may be used both inside and outside a union.
            copy["definitions"] = [rewritten(it, closed) for it in node["definitions"] for closed in (False, True)]
        if not in_union:
            return copy
        return _through_init(_closed(copy), compiled) if copy.get("custom_init") else _closed(copy)

    def compiled(part: Any) -> Any:
        whole = schema | {"schema": part} if schema["type"] == "definitions" else part
        # By default, each class's own validator would be used in place of its part of this schema.
        return pydantic_core.SchemaValidator(whole, _use_prebuilt=False)

    schema = rewritten(adapter.core_schema, False)
    return compiled(schema["schema"] if schema["type"] == "definitions" else schema) if has_union else adapter.validator


def _through_init(node: dict[str, Any], compiled: Callable[[Any], Any]) -> Any:
    """For a model with an `__init__` of its own, which would validate with the class's validator and drop fields."""
    cls, ref, node = node["cls"], node.pop("ref", None), node | {"custom_init": False}
    validator = cache(lambda: compiled(node))

    def build(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        instance = cls.__new__(cls)
        try:
            inspect.signature(instance.__init__).bind(**given)
        except TypeError as error:  # Unlike a TypeError, this lets the union try its other members.
            raise ValueError(str(error)) from None
        # `BaseModel.__init__` finds this before the class's own, and then replaces the instance's whole dict.
        vars(instance)["__pydantic_validator__"] = validator()
        instance.__init__(**given)
        return instance

    return pydantic_core.core_schema.no_info_before_validator_function(build, node, ref=ref)


def _holds_schemas(key: str) -> bool:
    return key.endswith("schema") or key in _HOLD_SCHEMAS


def _closed(node: dict[str, Any]) -> dict[str, Any]:
    node |= {key: node[key] + _CLOSED for key in ("ref", "schema_ref") if key in node}
    if node["type"] in _CLASSES and (config := node.get("config", {})).get("extra_fields_behavior") != "allow":
        node["config"] = config | {"extra_fields_behavior": "forbid"}
    if node.get("extra_behavior") == "ignore":
        node["extra_behavior"] = "forbid"
    return node
