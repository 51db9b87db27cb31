"""The `TorchFunctionMode` through which nearly every call to PyTorch comes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch.compiler import is_compiling

from vizgrad.capture.pytorch import private
from vizgrad.capture.pytorch.calls import Args, Kind, Kwargs, classify
from vizgrad.capture.pytorch.guard import Guard
from vizgrad.capture.pytorch.listener import Listener
from vizgrad.capture.pytorch.relay import Relay, Relays, hide_frames

Function = Callable[..., Any]

_FRAMES_ADDED = 5  # between two calls of a function written in Python that asks the mode


class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, guard: Guard, listener: Listener) -> None:
        self._run, self._listener, self._backlog = guard.run, listener, listener.backlog
        self._kinds: dict[Function, Kind] = {}
        self._relays = Relays()
        for function in (Mode.__torch_function__, Mode.call, Guard.run, is_unwatchable):
            private.hide_from_compiler(function, with_callees=True)

    def __torch_function__(
        self, function: Function, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return function(*args, **kwargs)
        try:
            kind = self._kinds.get(function) or self._kinds.setdefault(function, classify(function))
            if kind.role == "query":
                return function(*args, **kwargs)
            if "_stacklevel" in kwargs:  # softmax warns from further up than a relay reaches
                kwargs = kwargs | {"_stacklevel": kwargs["_stacklevel"] + _FRAMES_ADDED}
            if kind.role == "grad" and type(args[0]) is torch.nn.Parameter:  # it cannot warn
                return self._backlog.gave_gradient(function(*args))
            relay = self._relays.standing_for(sys._getframe(1))
            return self.call(kind, relay, function, args, kwargs)
        except BaseException as error:
            hide_frames(error)
            raise

    def call(self, kind: Kind, relay: Relay, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if is_unwatchable():
            return relay(function, args, kwargs)
        run, listener, pending = self._run, self._listener, None
        if kind.writes or kwargs or listener.generators:
            pending = run(listener.before, kind, function, args, kwargs)
        first = private.next_sequence_number()
        try:
            result = relay(function, args, kwargs)
        except Exception as error:
            run(listener.failed, kind.op, args, kwargs, error)
            raise
        run(listener.after, kind, args, kwargs, pending, first, result)
        return result

    def bypassing(self, function: Function) -> Function:
        """Wraps a function that does not ask the mode."""
        kind = classify(function)

        @wraps(function)
        def __watched__(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self not in private.modes():
                return function(*args, **kwargs)
            try:
                relay = self._relays.standing_for(sys._getframe(1))
                return self.call(kind, relay, function, args, kwargs)
            except BaseException as error:
                hide_frames(error)
                raise

        __watched__.__qualname__ = function.__name__  # so that pickle finds it
        return __watched__

    @contextmanager
    def lifted(self) -> Iterator[None]:
        modes = private.modes()
        _restack([mode for mode in modes if mode is not self])
        try:
            yield
        finally:
            _restack(modes)

    @contextmanager
    def in_this_thread(self) -> Iterator[None]:
        if self in private.modes():
            yield
            return
        private.push_mode(self)
        try:
            yield
        finally:
            _restack([mode for mode in private.modes() if mode is not self])


def _restack(modes: list[Any]) -> None:
    for _ in private.modes():
        private.pop_mode()
    for mode in modes:
        private.push_mode(mode)


def is_unwatchable() -> bool:
    """Transformed tensors have no memory, and a tracer would record our looking."""
    return bool(private.is_transforming() or private.is_tracing())
