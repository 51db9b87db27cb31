"""What engines write and everything else reads."""

from vizgrad.trace.file import TraceError
from vizgrad.trace.records import Moment
from vizgrad.trace.state import State
from vizgrad.trace.trace import Trace

__all__ = ["Moment", "State", "Trace", "TraceError"]
