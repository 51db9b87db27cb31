"""Works out what went wrong from the trace alone."""

from vizgrad.diagnose.diagnosed import DiagnosedTrace
from vizgrad.diagnose.diagnosis import Diagnosis
from vizgrad.diagnose.findings import Finding, Fix, Note

__all__ = ["DiagnosedTrace", "Diagnosis", "Finding", "Fix", "Note"]
