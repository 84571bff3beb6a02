"""Refuses to resume a scoring run whose tasks or judge are no longer the ones that it began with."""

from collections.abc import Callable, Iterable
from concurrent.futures import wait
from itertools import batched

from kernel_env.env_client import EnvClient, Session
from kernel_env.errors import SetupError, StatusError
from trainer.run.episodes import Episode
from trainer.run.judge import Judge, backend_of
from trainer.run.service import ServedEnvironment
from trainer.scoring.settings import Settings

# Resets of kernel tasks wait in the evaluator's queue, which must not overflow.
_AT_ONCE = 64
_POLL_S = 0.2


def refuse_changed_tasks(
    address: str,
    settings: Settings,
    served: ServedEnvironment,
    check_service: Callable[[], None],
    scored: Iterable[Episode],
) -> None:
    """Starts an episode on each task that has been scored, and compares it with the logged one."""

    def start(session: Session, episodes: Iterable[Episode]) -> list[Episode]:
        """A new episode on the task of each."""
        answers = [
            session.reset(each.task_id, environment=settings.environment, max_turns=settings.max_turns)
            for each in episodes
        ]
        while wait(answers, _POLL_S).not_done:
            check_service()
        try:
            return [Episode.from_reset(answer.result(), settings.environment) for answer in answers]
        except StatusError as error:
            if error.retryable:
                raise
            raise SetupError(
                f"a task that this run scored has changed ({error}): give another --out"
            ) from None

    with EnvClient(address) as env, env.session() as session:
        for batch in batched(_one_of_each_task(scored, served.judge), _AT_ONCE):
            pairs = list(zip(batch, start(session, batch), strict=True))
            differing = [(logged, now) for logged, now in pairs if now.opening() != logged.opening()]
            again = start(session, (episode for episode, _ in differing))
            # An environment that words each prompt afresh gives two new ones, and can't be checked this way.
            for (episode, first), second in zip(differing, again, strict=True):
                if first.opening() == second.opening():
                    raise SetupError(
                        f"the prompt for {episode.task_id} is not the one that this run began with, so the "
                        "task, or the rules that the prompt states, changed: undo that, or give another --out"
                    )
            # A prompt does not show the hidden workloads. Earlier releases logged no source.
            for logged, now in pairs:
                if logged.task_source and _python_of(logged) != _python_of(now):
                    raise SetupError(
                        f"the task {logged.task_id} was edited since this run began: "
                        "undo that, or give another --out"
                    )


def _python_of(episode: Episode) -> tuple[str, dict[str, str]]:
    return episode.task_source, episode.task_modules


def _one_of_each_task(scored: Iterable[Episode], judge: Judge | None) -> Iterable[Episode]:
    """Also refuses an episode that another judge scored."""
    seen = set()
    for episode in scored:
        for earlier in _other_judges(episode, judge):
            raise SetupError(
                f"this run was judged by {earlier}, and would go on with {judge}: give another --out"
            )
        if episode.task_id not in seen:
            seen.add(episode.task_id)
            yield episode


def _other_judges(episode: Episode, judge: Judge | None) -> list[Judge]:
    if episode.judge:
        return [] if episode.judge == judge else [episode.judge]
    backends = {backend_of(turn.gpu_id) for turn in episode.turns} - {""}
    return [Judge(backend) for backend in backends if judge and backend != judge.backend]
