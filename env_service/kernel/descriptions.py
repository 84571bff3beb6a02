"""What the evaluator has said about tasks. Each question is asked once."""

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.server.shared_work import SharedWork
from kernel_env.v1.evaluator_pb2 import Backend, DescribeTaskRequest
from kernel_env.v1.task_pb2 import KernelTask, Precision, TaskDescription

# A task's id, precision and `backward`, the back end (a GPU may take over from the interpreter), and
# whether to audit it.
_Question = tuple[str, Precision.ValueType, bool, Backend.ValueType, bool]


class Descriptions:
    """A fault is raised and not remembered, so that it says nothing about a task."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._answers: dict[_Question, TaskDescription] = {}
        # An audit can outlast a client's deadline. It goes on, so that the client's next try finds it done.
        self._asking: SharedWork[TaskDescription] = SharedWork(outlives_callers=True)

    async def describe(self, task: KernelTask, backend: Backend.ValueType, *, audit: bool) -> TaskDescription:
        """A broken task is described as not runnable. Without `audit`, the task need not be run."""
        subject = (task.id, task.precision, task.backward, backend)
        audit = audit or (*subject, True) in self._answers
        question = (*subject, audit)
        if question in self._answers:
            return self._answers[question]
        request = DescribeTaskRequest(task=task, skip_audit=not audit)
        return await self._asking.result(question, lambda: self._remember(question, request))

    async def describe_own(self, task: KernelTask) -> TaskDescription:
        """For a client's own task. The answer is not kept, since clients can bring any number of them."""
        return await self._ask(DescribeTaskRequest(task=task, skip_audit=True))

    def close(self) -> None:
        self._asking.cancel_all()

    async def _remember(self, question: _Question, request: DescribeTaskRequest) -> TaskDescription:
        self._answers[question] = await self._ask(request)
        return self._answers[question]

    async def _ask(self, request: DescribeTaskRequest) -> TaskDescription:
        try:
            return await self._evaluator.describe_task(request)
        except StatusError as error:
            if error.code is not StatusCode.FAILED_PRECONDITION:
                raise
            return TaskDescription(runnable=False, reason=error.message)
