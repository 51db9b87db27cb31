import threading

import vizgrad
from vizgrad import torch
from vizgrad.torch.utils.checkpoint import checkpoint


def test_a_checkpoint_does_not_watch_what_another_thread_reads():
    theirs = torch.ones(2)

    def block(x):
        thread = threading.Thread(target=theirs.exp)
        thread.start()
        thread.join()
        return x.sin()

    with vizgrad.record(engine="builtin") as trace:
        y = checkpoint(block, torch.ones(2, requires_grad=True), use_reentrant=False)
        theirs.add_(1)
        y.sum().backward()
    assert trace.findings == []
