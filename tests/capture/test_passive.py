"""Watching changes nothing."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import vizgrad
from vizgrad import torch
from vizgrad.trace import events as ev


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_tensors_and_nodes_die_when_they_would_unwatched(no_collector):
    with vizgrad.record():
        x = torch.from_numpy(np.ones(3)).requires_grad_()
        y = (x * x).exp()
        y[:1].zero_()
        alive = [weakref.ref(each) for each in (x, y, y.grad_fn)]
        del x, y
        assert [each() for each in alive] == [None, None, None]


def test_a_view_is_not_rebuilt_by_being_watched():
    with vizgrad.record():
        base = torch.ones(4, requires_grad=True).clone()
        view = base[:2]
        base.mul_(2)
        view.detach()
        assert type(view.grad_fn_unsafe()).__name__ == "SliceBackward0"


def test_recording_leaves_no_trace_function_behind():
    before = sys.gettrace()
    with vizgrad.record():
        kept = torch.from_numpy(np.ones(2)) * torch.ones(2, requires_grad=True)
    assert kept.requires_grad
    assert sys.gettrace() is before


def test_threads_are_recorded_into_one_consistent_trace():
    x = torch.ones(3, requires_grad=True)

    def work():
        for _ in range(50):
            (x * x).exp().sum().backward()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with vizgrad.record() as trace:
            threads = [threading.Thread(target=work) for _ in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert trace.findings == []
    assert sum(type(event) is ev.BackwardEnded for event in trace.events) == 200
    assert x.grad.tolist() == pytest.approx([400 * np.e] * 3, rel=1e-4)


def test_tensors_older_than_the_recording_are_met_with_their_graph():
    y = torch.ones(2, requires_grad=True).exp()
    with vizgrad.record() as trace, pytest.raises(RuntimeError, match="inplace operation"):
        y.add_(1)
        y.sum().backward()
    assert [(finding.kind, finding.node) for finding in trace.findings] == [
        ("stale", "ExpBackward0")
    ]


def test_a_numpy_write_shows_in_memory_with_nothing_saved():
    with vizgrad.record() as trace:
        x = torch.zeros(2)
        x.numpy()[0] = 5
        x.sum()
    storage = next(iter(trace.state_at(-1).storages.values()))
    assert trace.array(storage.values, storage.dtype).tolist() == [5, 0]
