"""The onnxruntime back end: on the CPU, or on the execution providers that the user names."""

import ctypes
import os
import weakref
from typing import Any

from runtime.arrays import Array
from runtime.engine.backend import Device, Model, Provider
from runtime.errors import InputError, MissingExtraError, brief, needs_extra, refusing
from runtime.system.cores import cores, cores_are_limited

_CPU = "CPUExecutionProvider"
_ON_HOST = (_CPU, "XnnpackExecutionProvider", "DnnlExecutionProvider", "ACLExecutionProvider")
_ERRORS_ONLY, _FATAL_ONLY = 3, 4  # onnxruntime's log levels
FORKED = (
    "A GPU that a process has used cannot be used by its forks. "
    'Start the workers with multiprocessing.get_context("spawn").'
)


class Session:
    """A `Backend` on onnxruntime. On the host's cores, it also works after a fork."""

    arithmetic = ""

    def __init__(self, model: Model, device: Device | None = None, remedy: str = "") -> None:
        """`remedy` is what to suggest if onnxruntime cannot open the model."""
        self._model, self._device = model, device or Device()
        self._providers = list(self._device.providers or [_CPU])
        wanted = [name_of(provider) for provider in self._providers]
        self.on_host = all(name in _ON_HOST for name in wanted)
        available = import_onnxruntime("cpu").get_available_providers()
        self._require(wanted, available, "is not in this onnxruntime")
        with refusing(f"{model.name} cannot be opened as an ONNX model on {self._place}", remedy):
            self._session = self._start()
            self._input: str = self._session.get_inputs()[0].name
            self.input_shape: list[Any] = self._session.get_inputs()[0].shape
            self.output_shapes = {out.name: out.shape for out in self._session.get_outputs()}
        self._require(wanted, self._session.get_providers(), "did not start")
        self._outputs = list(self.output_shapes)
        self._failure = f"{model.name} failed to run"
        OPEN_SESSIONS.add(self)

    def run(self, batch: Array) -> dict[str, Array]:
        """Return every output by name."""
        with refusing(self._failure):
            if self.inherited:
                if not self.on_host:
                    raise InputError(FORKED)
                self._session = self._start()
            return dict(zip(self._outputs, self._run(batch), strict=True))

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork, and has not started a session of its own yet."""
        return self._session is None

    def leave_to_parent(self) -> None:
        """Let go of the session after a fork, which has none of onnxruntime's threads.

        Freeing the session would wait for those threads, so it is never freed.
        """
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(self))))
        self._session = None

    @property
    def _place(self) -> str:
        return name_of(self._providers[0]) if self._device.providers else "cpu"

    def _run(self, batch: Array) -> list[Array]:
        outputs: list[Array] = self._session.run(self._outputs, {self._input: batch})
        return outputs

    def _start(self) -> Any:
        onnxruntime = import_onnxruntime("cpu")
        options = onnxruntime.SessionOptions()
        # Given 0, onnxruntime starts a thread on every physical core of the machine.
        default_threads = cores() if cores_are_limited() else 0
        options.intra_op_num_threads = self._device.threads or default_threads
        options.log_severity_level = _ERRORS_ONLY if self._device.providers else _FATAL_ONLY
        # Threads that spin between runs would take the cores from decoding and from the scorers.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(
            self._model.content, options, providers=self._providers, enable_fallback=False
        )
        session.disable_fallback()
        return session

    def _require(self, wanted: list[str], present: list[str], problem: str) -> None:
        for provider in wanted:
            if provider not in present:
                raise InputError(f"{provider} {problem}. {self._remedy_for(provider, present)}")

    def _remedy_for(self, provider: str, present: list[str]) -> str:
        return f"Working providers: {', '.join(present)}."


OPEN_SESSIONS: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in OPEN_SESSIONS:
        session.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def import_onnxruntime(extra: str) -> Any:
    """Return the onnxruntime module. `extra` is the one to suggest if it is not installed."""
    try:
        with needs_extra(extra):
            import onnxruntime
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"onnxruntime is installed, but does not load ({brief(error)})."
        ) from error
    return onnxruntime


def name_of(provider: Provider) -> str:
    """Return the name of a provider, which may come with its options."""
    return provider if isinstance(provider, str) else provider[0]
