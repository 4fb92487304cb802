"""Tells the kinds of rule apart, when they are given as plain data."""

from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from .._base.options import setting_name
from .quota import Quota
from .rule import BaseRule, Rule

_ONLY_IN_QUOTAS = Quota.model_fields.keys() - Rule.model_fields.keys()


def _by_kind(given: Any, _: ValidatorFunctionWrapHandler) -> BaseRule:
    """A union would report a mistake once for each of its members."""
    if isinstance(given, BaseRule):
        return given
    is_quota = isinstance(given, dict) and not _ONLY_IN_QUOTAS.isdisjoint(map(setting_name, given))
    return (Quota if is_quota else Rule).model_validate(given)


AnyRule = Annotated[Rule | Quota, WrapValidator(_by_kind)]
