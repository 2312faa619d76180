"""What the ledger learns from LangGraph with no adapter: which task is calling, and whether a graph is paused.

LangGraph has no public way to watch a graph that someone else invokes, so this wraps the start of its loop.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ._json import digest
from ._run_state import active
from ._start import print_notice

_INVOCATION = "__tool_ledger_invocation"
_SCRATCHPAD = "__pregel_scratchpad"
#: The writes of a task that has not finished.
_INTERRUPT, _ERROR, _RESUME = "__interrupt__", "__error__", "__resume__"

_lock = threading.Lock()


class Task:
    """One task of a graph, within one invocation."""

    def __init__(self, invocation: Invocation, path: str) -> None:
        self.invocation = invocation
        #: The same whenever LangGraph enters this task again from its checkpoint.
        self.path = path
        self._attempt = 1
        self._counts: dict[object, Iterator[int]] = {}
        self._has_written = False
        self._fresh_starts = 0

    def enter(self, attempt: int) -> None:
        if attempt != self._attempt:
            self._attempt = attempt
            self._counts.clear()
            # A retry asks its model afresh, since the reply may be what failed, unless a write depends on it.
            self._fresh_starts += not self._has_written

    def tool_origin(self, tool: str, args: str, may_write: bool) -> str:
        self._has_written |= may_write
        return f"{self.path}:{self._ordinal((tool, args))}"

    def model_origin(self, name: str) -> str:
        return f"{self.path}:{self._fresh_starts}:{self._ordinal(name)}"

    def _ordinal(self, request: object) -> int:
        return next(self._counts.setdefault(request, itertools.count(1)))


class Invocation:
    """One `invoke` or `stream` of a graph or a subgraph."""

    def __init__(self, loop: Any, step: int, is_resumed: bool) -> None:
        settings = loop.config["configurable"]
        outer: Invocation | None = settings.get(_INVOCATION) if loop.is_nested else None
        own_name = digest(str(settings.get("thread_id")), settings.get("checkpoint_ns") or "")[:12]
        #: Its graph's nodes, then those of the graphs around it.
        self.nodes: list[Any] = [*loop.nodes.values(), *(outer.nodes if outer else ())]
        self.has_checkpointer = loop.checkpointer is not None
        self._path: str = f"{outer.task(settings).path}:{own_name}" if outer else own_name
        self._tasks: dict[str, Task] = {}
        #: The starts of the origins whose results are in the checkpoint from which it goes on.
        self.kept_origins: list[str] = [*(outer.kept_origins if outer else ())]
        if is_resumed:
            writes = loop.checkpoint_pending_writes
            finished = {task for task, channel, _ in writes if channel != _RESUME}
            finished -= {task for task, channel, _ in writes if channel in (_INTERRUPT, _ERROR)}
            self.kept_origins += [f"{self._path}:{earlier}" for earlier in range(step)]
            self.kept_origins += [self._task_path(step, task) for task in finished]

    def task(self, settings: dict[str, Any]) -> Task:
        task_id = settings["__pregel_task_id"]
        if task_id not in self._tasks:
            self._tasks.setdefault(task_id, Task(self, self._task_path(settings[_SCRATCHPAD].step, task_id)))
        return self._tasks[task_id]

    def _task_path(self, step: int, task_id: str) -> str:
        return f"{self._path}:{step}:{digest(task_id)[:16]}"


def current_task() -> Task | None:
    """The task of a graph that the calling code is inside."""
    if "langgraph" not in sys.modules:
        return None
    watch_graphs()
    configs = sys.modules.get("langchain_core.runnables.config")
    config = configs and configs.var_child_runnable_config.get()
    settings = config.get("configurable", {}) if config else {}
    if _INVOCATION not in settings or _SCRATCHPAD not in settings:
        return None
    task: Task = settings[_INVOCATION].task(settings)
    step = getattr(settings.get("__pregel_runtime"), "execution_info", None)
    task.enter(step.node_attempt if step else 1)
    return task


def watch_graphs() -> None:
    """Does nothing unless the program has imported LangGraph."""
    loop: Any = getattr(sys.modules.get("langgraph.pregel._loop"), "PregelLoop", None)
    if loop is None or hasattr(loop, _INVOCATION):
        return
    with _lock:
        if hasattr(loop, _INVOCATION):
            return
        if hasattr(loop, "_first"):
            loop._first = _watched(loop._first)
        else:
            print_notice("this version of LangGraph hides its tasks, so its pauses and model calls go unrecorded")
        setattr(loop, _INVOCATION, True)


def _watched(first: Any) -> Any:
    @functools.wraps(first)
    def watched(loop: Any, *args: Any, **kwargs: Any) -> Any:
        step = loop.step
        result = first(loop, *args, **kwargs)
        settings = loop.config["configurable"]
        invocation = Invocation(loop, step, bool(settings.get("__pregel_resuming")))
        loop.config = {**loop.config, "configurable": {**settings, _INVOCATION: invocation}}
        if (run := active.get()) and not loop.is_nested:
            thread = settings.get("thread_id") if invocation.has_checkpointer else id(loop)
            run.watch_pause(f"langgraph {thread}", lambda: _is_paused(loop))
        return result

    return watched


def _is_paused(loop: Any) -> bool | None:
    """None while it runs, and if it has failed."""
    if loop.status == "done":
        return False
    is_stopped = loop.status in ("interrupt_before", "interrupt_after", "draining")
    return is_stopped or any(write[1] == _INTERRUPT for write in loop.checkpoint_pending_writes) or None
