"""What is said of a value that does not fit its schema, and of a schema that would not mean what it says."""

import pytest

import checkrein
from checkrein import Agent, SetupError
from checkrein.schemas import Schema


@pytest.mark.parametrize(
    "draft", ["http://json-schema.org/draft-04/schema#", "https://json-schema.org/draft/2020-12/schema"]
)
def test_a_mistake_among_thousands_of_references_is_named(draft):
    schema = Schema({"$schema": draft, "definitions": {"n": {"type": "integer"}}, "items": {"$ref": "#/definitions/n"}})
    assert schema.problems([*range(20_000), "x"]) == ['20000: "x" is not of type "integer"']
    assert schema.problems(["x"] * 20_000)[0] == '0: "x" is not of type "integer"'


@pytest.mark.parametrize("keyword", ["MaxLength", "maxlength", "max_length"])
def test_a_keyword_in_another_letter_case_is_refused_but_such_a_name_or_value_is_not(keyword):
    schema = {"type": "object", "properties": {"a": {"anyOf": [{keyword: 1}]}}}
    for use in (checkrein.Schema, lambda it: Agent("mock", output=it)):
        with pytest.raises(SetupError, match=f"{keyword}.*Write 'maxLength'"):
            use(schema)
        use({"type": "object", "properties": {keyword: {"const": {keyword: 1}}}})
