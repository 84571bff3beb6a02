"""What `kernel-env baseline` records of the services that it starts, so that a resumed run can compare."""

import hashlib
from dataclasses import asdict

from structlog.testing import capture_logs

from env_service.sql.questions import load_questions
from kernel_env.service_options import ServiceOptions


def reward_inputs(services: ServiceOptions) -> dict[str, object]:
    """What changes a reward, but shows neither in a prompt nor in the service's account of itself."""
    inputs: dict[str, object] = {
        "tasks": sorted(str(path.resolve()) for path in services.task_paths),
        "rubric": services.rubric,
        "partial_credit": services.partial_credit,
    }
    if services.feedback_template:
        text = services.feedback_template.expanduser().read_text(encoding="utf-8-sig")
        inputs["feedback_template"] = hashlib.sha256(text.encode()).hexdigest()[:16]
    if services.environments == ("sql",):
        inputs["task_content"] = _sql_digest(services)
    return inputs


def _sql_digest(services: ServiceOptions) -> str:
    """A prompt does not show a question's gold SQL, or the rows that it runs on."""
    # The service has already warned of any question that it skips.
    with capture_logs():
        questions = sorted(load_questions(services.task_paths).values(), key=lambda question: question.id)
    contents = {}
    for database in {question.database for question in questions}:
        try:
            with database.open("rb") as file:
                contents[database] = hashlib.file_digest(file, "sha256").hexdigest()
        except PermissionError:  # The service skips its questions too.
            contents[database] = ""
    described = [asdict(question) | {"database": contents[question.database]} for question in questions]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]
