"""A tool's labels, as a user gives them."""

from .._base.options import Names, Options


class LabelOptions(Options):
    """The labels of a tool."""

    labels: Names = ()
    """Labels that the conversation gets with the tool's result, for rules to test."""
