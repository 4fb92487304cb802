"""From what the caller named to a model."""

from typing import Any

from ..errors import SetupError
from ..settings import Settings
from .mock import Mock, MockModel
from .model import Model
from .prices import Price, fixed_pricing


def choose_model(model: str | Mock | None, settings: Settings, client: Any = None) -> Model:
    if isinstance(model, str) and model.partition("/")[0].strip().lower() == "mock":
        model = Mock()
    if isinstance(model, Mock):
        return MockModel(model, settings.max_tokens, fixed_pricing(settings.price or Price(input=0, output=0)))
    if not isinstance(model, str | None):
        raise SetupError(
            f"model is 'provider/model' or a Mock; got {type(model).__name__}. An SDK client goes in client=."
        )
    from .remote import RemoteModel  # The HTTP stack is slow to load, and the mock needs none of it.

    return RemoteModel(model, settings, client)
