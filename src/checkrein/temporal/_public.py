"""Every name that users import from `checkrein.temporal`."""

from .client import TemporalAgent as TemporalAgent
from .worker import serve as serve
from .workflow import Outcome as Outcome
from .workflow import run_agent as run_agent
