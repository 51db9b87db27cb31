from tests.runner.test_command import check
from tests.support.traces import write_script

LOOP = """
import gc, sys
import torch
w = torch.ones(2, requires_grad=True)
for step in range(1, 10_001):
    y = w.tanh()
    y.data[0] = 0
    y.sum().backward()
    w.data -= 1e-5 * w.grad
    w.grad = None
    if step % 1000 == 0:
        gc.collect()
        print(sys.getallocatedblocks())
"""


def test_check_holds_no_more_after_ten_thousand_steps_than_after_two_thousand(tmp_path):
    done = check(write_script(LOOP, tmp_path))
    blocks = [int(line) for line in done.stdout.split()]
    # One object kept for each step would add 8,000 blocks; batches of events come and go.
    assert min(blocks[-3:]) - max(blocks[:2]) < 1000
    assert "(10,000 times)" in " ".join(done.stderr.split())
