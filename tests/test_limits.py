"""Input past each real limit, under a cap on memory and on time."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.traces import write_script

resource = pytest.importorskip("resource", reason="the caps need POSIX")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (90, 90))


def capped(*arguments):
    result = subprocess.run(
        [sys.executable, "-m", "vizgrad", *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=cap,
    )
    assert "Traceback" not in result.stderr
    return result


@pytest.mark.parametrize(
    ("chunk", "count", "message"),
    [
        (b" " * 2**20, 513, "unpacks to more than the limit of 512 MB"),
        (b'{"event":"Step","kind":"op","place":0}\n' * 10**4, 1000, "more events than the limit"),
        (b'{"event":"Ended"}\n' * 10**4, 2500, "more events than the limit"),
        (b'{"event":"Ended","x":' + b"[" * 10**6, 50, "damaged"),
    ],
    ids=["size", "steps", "one endless step", "nesting"],
)
def test_a_trace_past_a_limit_is_refused(tmp_path, chunk, count, message):
    path = tmp_path / "large.vgtrace"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", '{"kind": "vizgrad trace", "format": 1}')
        archive.writestr("values.json", "{}")
        with archive.open("events.jsonl", "w") as events:
            events.writelines([chunk] * count)
    result = capped("render", path, "-o", tmp_path / "graph.txt")
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_run_past_the_limits_of_events_values_and_output_keeps_its_start(tmp_path):
    source = """
        import torch
        x = torch.ones(4000, requires_grad=True)
        for step in range(10_000):
            y = x * float(step)
            for _ in range(28):
                y = y + 1.0
            print("." * 200)
        z = x.exp()
        z.zero_()
        z.sum().backward()
    """
    output = tmp_path / "long.vgtrace"
    result = capped("record", "--engine", "builtin", write_script(source, tmp_path), "-o", output)
    assert result.returncode == 0
    assert "past the limit of 1,000,000 events" in result.stderr
    assert "1 finding" in result.stderr
    assert len(result.stdout) == 10_000 * 201
    with zipfile.ZipFile(output) as archive:
        assert archive.getinfo("values.json").file_size < 64 * 2**20 * 1.4  # as base64
