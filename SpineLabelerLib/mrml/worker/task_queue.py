"""Run tasks in the worker process, one at a time. The GUI calls `TaskQueue.poll` from a timer."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.user_interface import tr as _
from SpineLabelerLib.mrml.volumes.snapshot import VolumeSnapshot
from SpineLabelerLib.mrml.worker.client import WorkerJob, WorkerProcess
from SpineLabelerLib.mrml.worker.server import JsonObject
from SpineLabelerLib.system.errors import SpineLabelerError

PROGRESS_APPLYING = 0.9
"""The progress while a response is applied to the scene."""


@dataclass(frozen=True)
class WorkerTask:
    snapshot: VolumeSnapshot
    command: str
    """A key of `server.HANDLERS`."""
    options: JsonObject
    on_response: Callable[[JsonObject], str]
    """Applies the response to the scene, and returns the status message."""
    description: str = ""
    """The status message while the task is pending. If it is empty, no progress is displayed."""
    is_silent: bool = False
    """Whether to discard the final status message, for a task that the user did not request."""
    iter_response_steps: Callable[[JsonObject], Iterator[None]] = lambda response: iter(())
    """Slow processing of the response, which runs one step per poll before `on_response`."""


class TaskQueue:
    """A first-in, first-out queue. A task that fails or is canceled leaves the scene unchanged."""

    def __init__(self, scene: Node) -> None:
        self.worker = WorkerProcess()
        self.message = ""
        """The status message of the task that has just ended."""
        self.has_failed = False
        """Whether `message` is an error."""
        self.message_volume_id: str | None = None
        """The ID of that task's volume node."""
        self.listeners: list[Callable[[], None]] = []
        """Called whenever a task is submitted, advances or ends."""
        self._tasks: list[WorkerTask] = []
        self._job: WorkerJob | None = None
        self._steps: Generator[None, None, str] | None = None
        """The running generator of the first task. It returns the status message."""
        self._observers = ObserverGroup()
        self._observers.observe(
            scene, scene.StartCloseEvent, lambda: self.cancel(_("Stopped, because the scene was closed."))
        )
        self._observers.observe_node_event(scene, scene.NodeRemovedEvent, self._on_node_removed)

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    @property
    def description(self) -> str:
        """The description of the first pending task that has one, or an empty string."""
        return next((task.description for task in self._tasks if task.description), "")

    @property
    def progress(self) -> float:
        """The progress of the running task, from 0 to 1."""
        if self._job:
            return self._job.progress
        return PROGRESS_APPLYING if self._steps else 0.0

    def submit(self, task: WorkerTask) -> None:
        self._tasks.append(task)
        self._notify_listeners()

    def poll(self) -> None:
        """Advance the first task by one step. The queue must not be empty."""
        task, message, is_finished, has_failed = self._tasks[0], "", True, False
        self._steps = self._steps or self._run_task(task)
        try:
            next(self._steps)
            is_finished = False
        except StopIteration as stop:
            message = stop.value
        except SpineLabelerError as error:
            self._job = None  # A failed job has cleaned up, and canceling it would stop the worker needlessly.
            message, has_failed = _("Nothing was changed. {reason}").format(reason=error), True
        finally:
            if is_finished and self._tasks and self._tasks[0] is task:
                self._finish_task(message, has_failed)
        if not is_finished:
            self._notify_listeners()

    def cancel(self, message: str) -> None:
        """Cancel all tasks, and report `message` if there were any."""
        if self._tasks:
            del self._tasks[1:]
            self._finish_task(message)

    def close(self) -> None:
        self.cancel("")
        self._observers.clear()
        self.worker.stop()

    def _run_task(self, task: WorkerTask) -> Generator[None, None, str]:
        job = self._job = WorkerJob(self.worker, task.snapshot.source.volume, task.command, task.options)
        while (response := job.poll()) is None:
            yield
        self._job = None
        yield from task.iter_response_steps(response)
        return task.on_response(response)

    def _finish_task(self, message: str, has_failed: bool = False) -> None:
        if self._job:
            self._job.cancel()
        self._job = self._steps = None
        task = self._tasks.pop(0)
        self.message_volume_id, self.has_failed = task.snapshot.node.GetID(), has_failed
        self._notify_listeners("" if task.is_silent else message)

    def _notify_listeners(self, message: str = "") -> None:
        self.message = message
        for listener in self.listeners:
            listener()

    def _on_node_removed(self, node: Node) -> None:
        self._tasks[1:] = [task for task in self._tasks[1:] if task.snapshot.node is not node]
        if self._tasks and self._tasks[0].snapshot.node is node:
            self._finish_task(_("Stopped, because the volume was deleted."))
