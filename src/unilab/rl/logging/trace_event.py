"""Timelines in Chrome's trace event format, which Perfetto opens."""

import json
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from unilab.rl.logging.files import written_whole

TraceEvent = dict[str, Any]

_GPU_TRACK = 9001


class TraceRecorder:
    """Collects events from any thread. Times are `time.perf_counter_ns` readings."""

    def __init__(self, process_name: str, *, pid: int | None = None) -> None:
        self.process_name = process_name
        self.pid = os.getpid() if pid is None else int(pid)
        self._lock = threading.Lock()
        self._track_names: dict[int, str] = {}
        self._events: list[TraceEvent] = []
        self._cuda_spans: list[tuple[TraceEvent, Any, Any]] = []
        self.register_thread("main")

    def register_thread(self, name: str, *, tid: int | None = None) -> int:
        """Name a track, by default the calling thread's, and return its id. First name wins."""
        track = threading.get_ident() if tid is None else int(tid)
        with self._lock:
            self._track_names.setdefault(track, name)
        return track

    def add_slice(
        self,
        name: str,
        *,
        category: str,
        start_ns: int,
        end_ns: int,
        tid: int | None = None,
        args: dict[str, Any] | None = None,
    ) -> None:
        """Record a span of time."""
        event = self._event("X", name, category, start_ns, tid, args)
        self.extend([{**event, "dur": max(end_ns - start_ns, 0) / 1000}])

    def add_counter(
        self,
        name: str,
        value: float,
        *,
        category: str,
        timestamp_ns: int | None = None,
        tid: int | None = None,
        args: dict[str, Any] | None = None,
    ) -> None:
        """Record one reading of a value that changes over time."""
        when = time.perf_counter_ns() if timestamp_ns is None else timestamp_ns
        self.extend([self._event("C", name, category, when, tid, {"value": value, **(args or {})})])

    def add_cuda_pending_span(
        self,
        name: str,
        *,
        category: str,
        cpu_begin_ns: int,
        start_event: Any,
        end_event: Any,
        args: dict[str, Any] | None = None,
        tid: int | None = None,
    ) -> None:
        """Record the span between two CUDA events, without waiting for the GPU now."""
        track = self.register_thread("gpu_stream_0", tid=_GPU_TRACK if tid is None else tid)
        event = self._event("X", name, category, cpu_begin_ns, track, args)
        with self._lock:
            self._cuda_spans.append((event, start_event, end_event))

    def flush_cuda_pending(self) -> None:
        """Wait for the GPU, and give the pending spans their lengths."""
        with self._lock:
            spans, self._cuda_spans = self._cuda_spans, []
        for event, start, end in spans:
            end.synchronize()
            event["dur"] = event["args"]["gpu_dur_us"] = start.elapsed_time(end) * 1000.0
        self.extend(event for event, _, _ in spans)

    def extend(self, events: Iterable[TraceEvent]) -> None:
        """Take in events, such as those that another process drained."""
        with self._lock:
            self._events.extend(events)

    def drain_events(self) -> list[TraceEvent]:
        """Hand over the events recorded so far, and forget them."""
        self.flush_cuda_pending()
        with self._lock:
            drained, self._events = self._events, []
        return drained

    def write_json(self, output_path: str | Path) -> Path:
        """Write the timeline, and return where it is."""
        self.flush_cuda_pending()
        with self._lock:
            names = [self._label("thread_name", *track) for track in self._track_names.items()]
            events = [self._label("process_name", 0, self.process_name), *names, *self._events]
        path = Path(output_path)
        with written_whole(path) as file:
            file.write(json.dumps({"traceEvents": events}, default=_describe).encode())
        return path

    def _event(
        self,
        phase: str,
        name: str,
        category: str,
        time_ns: int,
        tid: int | None,
        args: dict[str, Any] | None,
    ) -> TraceEvent:
        where = {"pid": self.pid, "tid": self.register_thread(category, tid=tid)}
        what = {"ph": phase, "name": name, "cat": category, "args": dict(args or {})}
        return {**what, **where, "ts": time_ns / 1000}

    def _label(self, kind: str, track: int, name: str) -> TraceEvent:
        return {"ph": "M", "name": kind, "pid": self.pid, "tid": track, "args": {"name": name}}


def _describe(value: Any) -> str:
    """Text for an argument that JSON lacks. A tensor's contents would swamp the trace."""
    if hasattr(value, "shape") and hasattr(value, "device"):
        return f"{value.dtype} {tuple(value.shape)} on {value.device}"
    return str(value)
