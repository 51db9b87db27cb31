"""Puts the listener between a program and PyTorch, and takes it away again."""

from __future__ import annotations

import os
import weakref
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from vizgrad.capture import CaptureError
from vizgrad.capture.journal import Journal
from vizgrad.capture.pytorch import private
from vizgrad.capture.pytorch.guard import Guard
from vizgrad.capture.pytorch.listener import Listener
from vizgrad.capture.pytorch.mode import Mode
from vizgrad.capture.pytorch.wrappers import replacements
from vizgrad.trace import events as ev

BLIND_TO = ("writes in C++ or compiled code", "torch.func transforms")


class PyTorchRecorder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._guard = Guard(journal)
        self._undo = ExitStack()
        self._header: ev.Header | None = None
        self._listener: Listener | None = None

    def header(self, script: str) -> ev.Header:
        self._header = ev.Header("pytorch", script, str(torch.__version__), blind_to=BLIND_TO)
        if self._listener is not None:
            self._listener.teller.header = self._header
        return self._header

    def start(self) -> None:
        private.probe()
        listener = self._listener = Listener(self._journal, self._guard)
        listener.teller.header = self._header
        self._journal.failed_tensors = self.failed_tensors
        mode = Mode(self._guard, listener)
        for owner, name, replacement in replacements(self._journal, self._guard, listener, mode):
            self._replace(owner, name, replacement)
        if hasattr(os, "register_at_fork"):  # a data loader's workers have no trace to write to
            os.register_at_fork(after_in_child=partial(_switch_off, weakref.ref(self._guard)))
        self._undo.enter_context(mode.in_this_thread())
        self._guard.is_active = True

    def stop(self) -> None:
        self._guard.is_active = False
        self._undo.close()
        if (failure := self._guard.failure) is not None:
            raise CaptureError(
                f"vizgrad failed while watching PyTorch {torch.__version__}, and the rest of the "
                f"program ran unwatched ({type(failure).__name__}: {failure})"
            ) from failure

    def failed_tensors(self, error: BaseException) -> tuple[int, ...]:
        """The arguments of the call that raised an error."""
        key, tensors = self._listener.failure if self._listener else (0, ())
        return tensors if key == id(error) else ()

    def _replace(self, owner: Any, name: str, replacement: Any) -> None:
        original = vars(owner).get(name)

        def restore() -> None:
            if vars(owner).get(name) is not replacement:
                return  # somebody has wrapped ours, which now only passes calls on
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        builtins = private.script_builtins()
        if id(original) in builtins:  # TorchScript must take the one for the other
            builtins[id(replacement)] = builtins[id(original)]
            self._undo.callback(builtins.pop, id(replacement))
        setattr(owner, name, replacement)
        self._undo.callback(restore)


def _switch_off(guard: weakref.ref[Guard]) -> None:
    if (alive := guard()) is not None:
        alive.is_active = False
