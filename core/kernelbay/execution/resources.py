"""What all the graphs and stages of one model share as they run."""

from kernelbay.devices.device import HOST
from kernelbay.dispatch.fallback import enforce_fallback_policy
from kernelbay.dispatch.runner import Runner
from kernelbay.execution.arenas import Arenas
from kernelbay.execution.binding import Binder
from kernelbay.execution.executor import Executor
from kernelbay.forks import ProcessLock, delaying_forks
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.plan import Plan
from kernelbay.planning.steps import PlannedStep, StepKey


class FallbackLog:
    """The steps that have been planned on the reference."""

    def __init__(self, policy: str) -> None:
        self._policy = policy
        self._steps: dict[StepKey, PlannedStep] = {}

    def note(self, step: PlannedStep) -> None:
        """Remember the step, and warn or raise if the runtime was told to."""
        self._steps[step.key] = step
        enforce_fallback_policy(self._policy, step.choice, node=" + ".join(step.nodes))

    def steps(self) -> list[PlannedStep]:
        return list(self._steps.values())


class Resources:
    """Nothing here refers to the model or its graph runners, so dropping the model frees all at once."""

    def __init__(self, host_runner: Runner, planning: PlanningContext) -> None:
        self.host_runner = host_runner
        self.dispatcher = host_runner.dispatcher
        self.planning = planning
        self.planning_lock = ProcessLock()
        """Threads that arrive together would otherwise each pack the weights. Other models do not wait."""
        self.fallbacks = FallbackLog(host_runner.fallback)
        self.group_notes: dict[str, str] = {}
        """By a group's digest, why it has gone back from its compiler to the other backends."""
        self._binder = Binder(self.dispatcher)
        self._arenas = Arenas()
        accelerator = planning.chooser.accelerator
        self._device_memory = None
        if accelerator is not None:
            with delaying_forks():  # A model on the host starts without the code for other devices.
                from kernelbay.execution.device_memory import DeviceMemory

            self._device_memory = DeviceMemory(self.dispatcher.context(accelerator))

    def executor_for(self, plan: Plan) -> Executor:
        calls = self._binder.bind(plan)
        context = self.dispatcher.context(HOST.name)
        if self._device_memory is None:
            return Executor(plan, calls, context, self._arenas)
        with delaying_forks():
            from kernelbay.execution.device_executor import DeviceExecutor

        return DeviceExecutor(
            plan, calls, context, self._arenas, memory=self._device_memory, registry=self.dispatcher.registry
        )
