"""Puts the listener between a program and PyTorch, and takes it away again.

Nearly every call comes through one `TorchFunctionMode`. The few that bypass modes are wrapped.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import torch
from torch.compiler import is_compiling

from vizgrad.capture import CaptureError
from vizgrad.capture.identity import Known
from vizgrad.capture.journal import Journal
from vizgrad.capture.pytorch import private
from vizgrad.capture.pytorch.calls import Args, Kind, Kwargs, classify
from vizgrad.capture.pytorch.guard import Guard
from vizgrad.capture.pytorch.listener import Listener
from vizgrad.capture.pytorch.relay import Relay, Relays, hide_frames
from vizgrad.trace import events as ev

Function = Callable[..., Any]

BLIND_TO = (
    "writes made in C++, in TorchScript or in compiled code: if they move a version, backward "
    "reports them without a line",
    "what is saved inside torch.func transforms, and saves packed by hooks",
    "the values of sparse and nested tensors",
)


class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, guard: Guard, listener: Listener) -> None:
        self._run, self._listener = guard.run, listener
        self._kinds: dict[Function, Kind] = {}
        self._relays = Relays()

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
            relay = self._relays.standing_for(sys._getframe(1))
            return self.call(kind, relay, function, args, kwargs)
        except BaseException as error:
            hide_frames(error)
            raise

    def call(self, kind: Kind, relay: Relay, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if kind.role == "ask" or _is_unwatchable():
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

        return __watched__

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


def _is_unwatchable() -> bool:
    """Transformed tensors have no memory, and a tracer would record our looking."""
    return bool(private.is_transforming() or private.is_tracing())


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
        for owner, name, replacement in _replacements(self._journal, self._guard, listener, mode):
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

        setattr(owner, name, replacement)
        self._undo.callback(restore)


def _switch_off(guard: weakref.ref[Guard]) -> None:
    if (alive := guard()) is not None:
        alive.is_active = False


def _replacements(
    journal: Journal, guard: Guard, listener: Listener, mode: Mode
) -> Iterator[tuple[Any, str, Any]]:
    def wrapped(place: tuple[Any, str], wrap: Callable[[Any], Any]) -> tuple[Any, str, Any]:
        return *place, wrap(getattr(*place))

    checkpoints = listener.checkpoints
    yield wrapped((torch, "from_numpy"), mode.bypassing)
    yield wrapped((torch.Tensor, "set_"), mode.bypassing)
    yield wrapped(private.MAKE_SUBCLASS, lambda make: staticmethod(mode.bypassing(make)))
    yield wrapped((torch.nn.Module, "__call__"), partial(_module_call, journal, guard))
    yield wrapped(private.RUN_BACKWARD, partial(_run_backward, guard, listener, mode))
    yield *private.FUNCTION_APPLY, _function_apply(guard, listener)
    yield wrapped(private.FIRST_RUN_HOOKS, checkpoints.first_run_hooks)
    yield wrapped(private.SECOND_RUN_HOOKS, checkpoints.second_run_hooks)
    yield wrapped(private.CHECKPOINT_INPUTS, partial(_checkpoint_inputs, guard, listener))
    yield wrapped((threading.Thread, "start"), partial(_thread_start, mode))
    yield wrapped((torch.overrides, "has_torch_function"), _without_our_mode)
    yield wrapped((torch.utils, "weakref"), partial(_without_our_references, guard, listener))
    if listener.generators is not None:
        actions = {"manual_seed": "seeded", "get_rng_state": "saved", "set_rng_state": "restored"}
        for name, action in actions.items():
            look = partial(listener.generators.look, name, torch.default_generator, action)
            yield wrapped((torch, name), partial(_then, partial(guard.run, look)))


def _module_call(journal: Journal, guard: Guard, call: Function) -> Function:
    names = journal.names

    @wraps(call)
    def __call__(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return call(module, *args, **kwargs)
        guard.run(names.enter_module, module)
        try:
            return call(module, *args, **kwargs)
        except BaseException as error:
            hide_frames(error)
            raise
        finally:
            names.leave_module()

    return __call__


def _run_backward(guard: Guard, listener: Listener, mode: Mode, run: Function) -> Function:
    backwards = listener.backwards

    @wraps(run)
    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or _is_unwatchable() or not guard.is_active:
            return run(roots, *args, **kwargs)
        _, retain_graph, create_graph, targets, *_ = args
        flags = bool(retain_graph), bool(create_graph), kwargs["accumulate_grad"]
        this = guard.run(backwards.began, roots, targets, *flags)
        try:
            with mode.in_this_thread():  # for hooks, custom Functions and checkpoints
                result = run(roots, *args, **kwargs)
        except BaseException as error:
            if this is not None:
                guard.run(backwards.ended, this, error)
            hide_frames(error)
            raise
        if this is not None:
            guard.run(backwards.ended, this, None)
        return result

    return run_backward


def _function_apply(guard: Guard, listener: Listener) -> Any:
    """It goes below `Function.apply`, so that aliases made of that earlier lead here too."""
    owner, name = private.FUNCTION_APPLY
    earlier = vars(owner).get(name)

    def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = earlier.__get__(None, function) if earlier else super(owner, function).apply
        if is_compiling() or _is_unwatchable():
            return call(*args, **kwargs)
        checkpoint = guard.run(listener.applying, function, args)
        first = private.next_sequence_number()
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            if checkpoint is not None:
                guard.run(listener.checkpoints.ended, checkpoint)
            if isinstance(error, Exception):
                guard.run(listener.failed, function.__name__, args, kwargs, error)
            hide_frames(error)
            raise
        guard.run(listener.applied, function, args, checkpoint, first, result)
        return result

    return classmethod(apply)


def _checkpoint_inputs(guard: Guard, listener: Listener, get_inputs: Function) -> Function:
    def resume(frame: Any) -> Any:
        guard.run(listener.checkpoints.resumed, frame)
        return get_inputs(frame)

    return resume


def _thread_start(mode: Mode, start: Function) -> Function:
    """A mode belongs to one thread, so each new thread is given ours."""

    @wraps(start)
    def start_watched(thread: threading.Thread) -> None:
        run = thread.run

        def run_watched() -> None:
            vars(thread).pop("run", None)
            try:
                with mode.in_this_thread():
                    run()
            except BaseException as error:
                hide_frames(error)
                raise

        vars(thread)["run"] = run_watched
        start(thread)

    return start_watched


def _without_our_mode(has_torch_function: Function) -> Function:
    """Transformers leave their fast path, whose results differ, if any mode is on."""

    def ask(tensors: Any) -> Any:
        if is_compiling():
            return has_torch_function(tensors)
        modes = private.modes()
        _restack([mode for mode in modes if not isinstance(mode, Mode)])
        try:
            return has_torch_function(tensors)
        finally:
            _restack(modes)

    private.declare_builtin(ask, "aten::has_torch_function")
    return ask


def _without_our_references(guard: Guard, listener: Listener, module: Any) -> Any:
    """`swap_tensors` refuses a tensor that is weakly referenced. Ours do not mind the swap."""

    def getweakrefs(tensor: torch.Tensor) -> list[Any]:
        guard.run(listener.backwards.tell)  # which empties the backlog
        return [each for each in module.getweakrefs(tensor) if not isinstance(each, Known)]

    return SimpleNamespace(**vars(module) | {"getweakrefs": getweakrefs})


def _then(afterwards: Callable[[], object], function: Function) -> Function:
    @wraps(function)
    def followed(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            hide_frames(error)
            raise
        if not is_compiling():
            afterwards()
        return result

    if function.__name__ == "manual_seed":
        private.declare_builtin(followed, "aten::manual_seed")
    return followed
