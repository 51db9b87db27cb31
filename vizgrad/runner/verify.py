"""Tests fixes by their gradients.

A rerun without an error proves nothing: `.data` silences the error and gives a wrong gradient. So
the edited script must also give the gradients of a reference run, in which the original script
keeps a private copy of everything that it saves.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import decode_source
from itertools import zip_longest
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace as with_fields

from vizgrad.diagnose import Finding, Fix
from vizgrad.diagnose.fixes.code import diff_of
from vizgrad.diagnose.wording import plural
from vizgrad.runner.script import Script
from vizgrad.runner.verify_child import Ending, Job, Problem
from vizgrad.runner.verify_gradients import Pass, agree

__all__ = ["verify", "verify_fix"]

TIME_LIMIT = 600.0  # seconds for the reference run; an edit gets a few times what that took
MAX_RERUNS = 24
_MAX_EDITS = 6  # combined into one fix, when a script has several faults


def verify(script: Script, findings: Sequence[Finding], time_limit: float = TIME_LIMIT) -> None:
    """Reruns the findings' fixes until one holds, and drops those that it outdoes."""
    with _Trial(script, time_limit, compare=any(f.kind != "refused" for f in findings)) as trial:
        for finding in findings:
            # What was meant may be another computation, which no reference can vouch for.
            deliberate = [fix for fix in finding.fixes if fix.changes_computation]
            best = min(
                trial.search(finding.fixes, Problem.of(finding)), key=trial.rank, default=None
            )
            if best is not None and best.runs_clean:
                # That rerun had no findings at all, so the same edit settles the others.
                others = [fix for fix in deliberate if fix.runs_clean and fix is not best]
                for each in findings:
                    each.fixes = [best, *others]
                return
    for fix in (fix for finding in findings for fix in finding.fixes if fix.verified is None):
        fix.verified, fix.outcome = False, f"Not tried: the limit is {MAX_RERUNS} reruns."


def verify_fix(script: Script, fix: Fix, time_limit: float = TIME_LIMIT) -> bool:
    """Reruns one fix, and sets its `verified` and `outcome`."""
    with _Trial(script, time_limit, compare=True) as trial:
        trial.judge(fix)
    return bool(fix.verified)


@dataclass
class _Run:
    folder: Path
    seconds: float
    ending: Ending | None  # None if it did not finish
    failure: str = ""

    def passes(self) -> Iterator[Pass]:
        with open(self.folder / "gradients", "rb") as lines:
            yield from (msgspec.json.decode(line, type=Pass) for line in lines)

    @property
    def output(self) -> bytes:
        return (self.folder / "stdout").read_bytes()


class _Trial:
    def __init__(self, script: Script, time_limit: float, *, compare: bool) -> None:
        self._script = with_fields(script, seed=script.seed or 0)
        self._time_limit = time_limit
        self._compare = compare
        self._folder = tempfile.TemporaryDirectory(prefix="vizgrad-", ignore_cleanup_errors=True)
        self._runs: dict[tuple[str, str], _Run] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._folder.cleanup()

    def search(self, fixes: Sequence[Fix], problem: Problem, edits: int = 1) -> Iterator[Fix]:
        """Tries fixes until one is beyond doubt. Then it builds on those that made progress."""
        partial = []
        for fix in fixes:
            if len(self._runs) >= MAX_RERUNS:
                return
            ending = self.judge(fix)
            yield fix
            if self._is_final(fix):
                return
            if ending and ending.problems and problem not in ending.problems:
                partial.append((fix, ending))
        partial.sort(key=lambda attempt: len(attempt[1].problems))
        for fix, ending in partial if edits < _MAX_EDITS else ():
            following = [
                self._combined(fix, other) for other in ending.fixes if other.file == fix.file
            ]
            for combined in self.search(following, ending.problems[0], edits + 1):
                if combined.runs_clean:
                    yield combined
                if self._is_final(combined):
                    return

    def rank(self, fix: Fix) -> tuple[bool, ...]:
        """Lower is better. An edit that leaves even the printed output alone is the best."""
        if not fix.verified:
            return True, not fix.runs_clean
        output = self._runs[fix.file, fix.patched_source].output
        return False, fix.changes_computation, output != self._reference.output

    def _is_final(self, fix: Fix) -> bool:
        if not self._compare or self._reference.ending is None:
            return bool(fix.runs_clean)
        return not any(self.rank(fix))

    def _combined(self, first: Fix, second: Fix) -> Fix:
        before = self._script.replacements.get(first.file)
        if before is None:
            before = decode_source(Path(first.file).read_bytes())
            before = before.replace("\n", "\r\n") if "\r\n" in first.patched_source else before
        summaries = dict.fromkeys([*first.summary.split("; and "), second.summary])
        return replace(
            second,
            summary="; and ".join(summaries),
            diff=diff_of(first.file, before, second.patched_source),
            changes_computation=first.changes_computation or second.changes_computation,
        )

    def judge(self, fix: Fix) -> Ending | None:
        key = fix.file, fix.patched_source
        if key not in self._runs:
            limit = self._time_limit
            if self._compare and self._reference.ending is not None:
                limit = min(limit, 60 + 10 * self._reference.seconds)
            edited = {**self._script.replacements, fix.file: fix.patched_source}
            self._runs[key] = self._run(with_fields(self._script, replacements=edited), limit)
        run = self._runs[key]
        ending = run.ending
        fix.verified = fix.runs_clean = False
        if ending is None:
            fix.outcome = f"The edited script {run.failure}."
        elif ending.problems:
            fix.outcome = f"The edited script still has {plural(len(ending.problems), 'finding')}."
        elif ending.error and not (self._compare and self._ends_like_the_reference(ending)):
            fix.outcome = f"The edited script fails with {ending.error}"
        else:
            fix.runs_clean = True
            fix.outcome = f"The edited script has no findings{self._compare_gradients(fix, run)}."
        return ending

    def _ends_like_the_reference(self, ending: Ending) -> bool:
        return self._reference.ending is not None and self._reference.ending.error == ending.error

    def _compare_gradients(self, fix: Fix, run: _Run) -> str:
        """Sets `verified`, and returns the rest of the sentence."""
        if not self._compare:
            return ". The original stops early, so there are no gradients to compare with"
        reference = self._reference
        if reference.ending is None:
            return f", but the reference run {reference.failure}"
        assert run.ending is not None
        if reference.ending.error != run.ending.error:
            return f", but the reference run fails with {reference.ending.error.rstrip('.')}"
        same_results = agree(run.ending.leaves, reference.ending.leaves)
        count = 0
        for count, (ours, theirs) in enumerate(zip_longest(run.passes(), reference.passes()), 1):
            # A backward that is kept to some leaves is right only if nothing misses the others.
            partly = ours and ours.is_limited and same_results and run.output == reference.output
            if not (ours and theirs and agree(ours.gradients, theirs.gradients, bool(partly))):
                fix.changes_computation = True
                return f", but from backward {count} on, its gradients differ from the original's"
        if not count:
            return ", but it runs no backward that could be compared"
        fix.verified = True
        fix.changes_computation = not same_results
        return ", and its gradients equal those of a run that copies every saved tensor"

    @cached_property
    def _reference(self) -> _Run:
        return self._run(self._script, self._time_limit, copy_saved=True)

    def _run(self, script: Script, limit: float, *, copy_saved: bool = False) -> _Run:
        folder = Path(tempfile.mkdtemp(dir=self._folder.name))
        began = time.monotonic()
        try:
            with open(folder / "stdout", "wb") as output:
                subprocess.run(
                    [sys.executable, "-P", "-m", "vizgrad.runner.verify_child"],
                    input=msgspec.json.encode(Job(script, str(folder), copy_saved)),
                    stdout=output,
                    stderr=subprocess.DEVNULL,
                    timeout=limit,
                    env={"PYTHONHASHSEED": "0", **os.environ},
                )
            ending = msgspec.json.decode((folder / "ending").read_bytes(), type=Ending)
        except subprocess.TimeoutExpired:
            return _Run(folder, limit, None, f"did not finish in {limit:.0f} seconds")
        except FileNotFoundError:
            return _Run(folder, time.monotonic() - began, None, "crashed")
        return _Run(folder, time.monotonic() - began, ending)
