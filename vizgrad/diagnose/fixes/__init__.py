"""Proposes edits of the user's source. Only a rerun can tell whether one is right."""

from __future__ import annotations

from collections.abc import Iterable

from vizgrad.diagnose.findings import Fix

MAX_FIXES = 8  # for one finding


def distinct(proposals: Iterable[Fix | None]) -> list[Fix]:
    fixes: dict[str, Fix] = {}
    for fix in filter(None, proposals):
        fixes.setdefault(fix.patched_source, fix)
    return list(fixes.values())[:MAX_FIXES]
