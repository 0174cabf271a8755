import json
import time
from unittest import mock

import pytest
import torch

from unilab.rl.logging import TraceRecorder


def test_a_timeline_joins_the_events_of_two_processes(tmp_path):
    learner, collector = TraceRecorder("learner", pid=1), TraceRecorder("collector", pid=2)
    arguments = {"batch": torch.zeros(2, 3), "device": torch.device("cpu")}
    learner.add_slice("update", category="learn", start_ns=1000, end_ns=4000, args=arguments)
    collector.add_counter("queued", 3, category="collect", timestamp_ns=2000)
    learner.extend(collector.drain_events())
    assert collector.drain_events() == []

    path = learner.write_json(tmp_path / "traces" / "timeline.json")
    events = {event["name"]: event for event in json.loads(path.read_text())["traceEvents"]}
    assert events["process_name"]["args"] == {"name": "learner"}
    assert [events["update"][key] for key in ("ph", "pid", "ts", "dur")] == ["X", 1, 1, 3]
    assert events["update"]["args"] == {"batch": "torch.float32 (2, 3) on cpu", "device": "cpu"}
    assert [events["queued"][key] for key in ("ph", "pid", "args")] == ["C", 2, {"value": 3}]


def test_a_cuda_span_waits_for_the_gpu_only_when_it_is_read():
    recorder, start, end = TraceRecorder("learner"), mock.Mock(), mock.Mock()
    start.elapsed_time.return_value = 2.5
    recorder.add_cuda_pending_span(
        "update", category="gpu", cpu_begin_ns=0, start_event=start, end_event=end
    )
    end.synchronize.assert_not_called()
    assert [event["dur"] for event in recorder.drain_events()] == [2500]


@pytest.mark.cuda
def test_a_real_cuda_span_has_a_length():
    recorder = TraceRecorder("learner")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.ones(512, 512, device="cuda").square().sum()
    end.record()
    recorder.add_cuda_pending_span(
        "sum", category="gpu", cpu_begin_ns=time.perf_counter_ns(), start_event=start, end_event=end
    )
    assert recorder.drain_events()[0]["dur"] > 0
