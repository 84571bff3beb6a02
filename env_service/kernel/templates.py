"""The operator's own wording for the prompt, the system message and the feedback."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from grpc import StatusCode
from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from env_service.environment import Turn
from env_service.kernel.prompt import prompt_values
from env_service.options import EnvOptions
from kernel_env.errors import SetupError, StatusError
from kernel_env.task_text import shown_source
from kernel_env.text_files import refuse_wide_encoding
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, GetCapabilitiesResponse, Gpu
from kernel_env.v1.kernel_pb2 import KernelObservation, KernelState
from kernel_env.v1.task_pb2 import KernelTask, TaskDescription, TensorSpec
from kernel_env.v1.verdict_pb2 import STAGE_COMPILE, STAGE_TIMED, Stage
from kernel_env.verdicts import make_verdict, stage_name

type Values = Mapping[str, Any]

# Sandboxed, since a template may come with someone else's checkpoint.
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
_MEASURES = ("speedup", "candidate_ms", "reference_ms", "triton_share", "floor_ms", "floor_share")


class OwnTemplate:
    """A user's Jinja file, read once. It is tried on samples, so that a mistake stops the service's start."""

    def __init__(self, path: Path, samples: Sequence[Values]) -> None:
        self._name = path.name
        try:
            text = refuse_wide_encoding(path.expanduser().read_bytes()).decode("utf-8-sig")
            self._template = _JINJA.from_string(text)
        except UnicodeError as error:
            raise SetupError(f"{path} is not UTF-8 text: {error}") from error
        except TemplateSyntaxError as error:
            raise SetupError(f"{path}, line {error.lineno}: {error.message}") from error
        if unknown := meta.find_undeclared_variables(_JINJA.parse(text)) - samples[0].keys():
            raise SetupError(f"{path} uses {min(unknown)}, and can use only {', '.join(sorted(samples[0]))}")
        self.sha = hashlib.sha256("\n".join(text.splitlines()).encode()).hexdigest()
        for sample in samples:
            try:
                self.fill(sample)
            except StatusError as error:
                when = f", at the stage {sample['stage']}" if "stage" in sample else ""
                raise SetupError(error.message + when) from error

    def fill(self, values: Values) -> str:
        """The text for the model. The values are never themselves read as a template."""
        try:
            text = self._template.render(values)
        except Exception as error:
            message = f"the template {self._name} can't be filled: {type(error).__name__}: {error}"
            raise StatusError(StatusCode.INTERNAL, message) from error
        if not text.strip():
            raise StatusError(StatusCode.INTERNAL, f"the template {self._name} gives no text")
        return text


class Templates:
    """Gives the built-in wording wherever the operator has none."""

    def __init__(self, options: EnvOptions) -> None:
        def load(path: Path | None, samples: Iterable[Values]) -> OwnTemplate | None:
            return OwnTemplate(path, list(samples)) if path else None

        self._prompt = load(options.prompt_template, _prompt_samples(options))
        self._system = load(options.system_template, _prompt_samples(options))
        self._feedback = load(options.feedback_template, _feedback_samples())
        # Kept with each episode, so that it does not change its wording midway.
        self.feedback_sha = self._feedback.sha if self._feedback else ""

    def prompt(self, values: Values) -> str:
        """The first observation's text, given `prompt_values`."""
        return self._prompt.fill(values) if self._prompt else values["default"]

    def system(self, values: Values) -> str:
        """The system message, given `prompt_values`. There is no built-in one."""
        return self._system.fill(values) if self._system else ""

    def feedback(self, task: KernelTask, turn: Turn, shown: KernelObservation) -> str:
        """A later observation's text."""
        if self._feedback is None:
            return shown.verdict.feedback
        return self._feedback.fill(_feedback_values(task, turn, shown))


def _feedback_values(task: KernelTask, turn: Turn, shown: KernelObservation) -> Values:
    """Not the whole verdict, whose seeds the model must not see."""
    verdict = shown.verdict
    given = {field.name: value for field, value in verdict.ListFields()}
    return {
        "default": verdict.feedback,
        "stage": stage_name(verdict.stage),
        "compiled": verdict.stage > STAGE_COMPILE,
        "correct": verdict.correct,
        **{name: given.get(name) for name in _MEASURES},
        "profile": list(verdict.profile),
        "code": shown.code,
        "truncated": shown.truncated,
        "task_id": task.id,
        "source": shown_source(task.source).strip(),
        "turn": turn.number,
        "max_turns": turn.max_turns,
    }


def _prompt_samples(options: EnvOptions) -> Iterable[Values]:
    tensors = [TensorSpec(name="x", dtype="float32", shape=[1])]
    yield prompt_values(
        KernelTask(id="sample", source="pass", precision=options.precision, backward=options.backward),
        TaskDescription(inputs=tensors, weights=tensors, outputs=tensors),
        GetCapabilitiesResponse(backend=BACKEND_GPU, gpus=[Gpu(name="sample")]),
        KernelState(policy=options.policy, baseline=options.baseline),
        max_turns=2,
    )


def _feedback_samples() -> Iterable[Values]:
    """A template that failed only on wrong kernels would leave them unscored, and so flatter the model."""
    for stage in filter(None, Stage.values()):
        verdict = make_verdict(stage, "sample")
        if stage == STAGE_TIMED:
            verdict.speedup = verdict.candidate_ms = verdict.reference_ms = verdict.triton_share = 1.0
            verdict.floor_ms = verdict.floor_share = 1.0
            verdict.profile.add(name="sample", triton=True, calls=1, device_ms=1.0)
        shown = KernelObservation(verdict=verdict, code="pass")
        yield _feedback_values(KernelTask(id="sample", source="pass"), Turn("sample", 1, 2), shown)
