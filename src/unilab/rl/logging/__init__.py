"""Loggers, the schema of their metrics, and traces. Nothing here imports torch."""

from unilab.rl.logging.base import BaseTrainingLogger
from unilab.rl.logging.offpolicy import OffPolicyLogger
from unilab.rl.logging.onpolicy import OnPolicyLogger
from unilab.rl.logging.trace_event import TraceRecorder

__all__ = ["BaseTrainingLogger", "OffPolicyLogger", "OnPolicyLogger", "TraceRecorder"]
