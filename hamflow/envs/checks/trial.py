"""Trying a user's environment, and gathering what the checks find."""

from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, Literal, cast

import gymnasium

from hamflow.envs.checks import episodes as checks
from hamflow.envs.checks import history
from hamflow.envs.checks.findings import Finding
from hamflow.envs.checks.recorder import Episode, Recorder
from hamflow.envs.custom import OwnSimulator
from hamflow.envs.custom.factory import registered
from hamflow.envs.custom.instance import Instance, make_first
from hamflow.envs.custom.reader import EnvRecipe
from hamflow.envs.custom.sources import is_object, kind_of, source_of
from hamflow.envs.custom.vector_copies import gymnasium_copies
from hamflow.envs.opening import named_object
from hamflow.envs.timed import TimedEnv
from hamflow.errors import HamflowError, SettingError
from hamflow.plumbing import seeds

LEAST_EPISODES, MOST_EPISODES, ENOUGH_STEPS = 4, 24, 20_000
REPLAYED_STEPS = 200


def check_env(
    make_env: Callable[[], Any] | gymnasium.Env | gymnasium.vector.VectorEnv | str | TimedEnv,
    *,
    reward_is: Literal["rate", "amount"] | None = None,
    dt: float | None = None,
    episode_duration: float | None = None,
    horizon: float | None = None,
) -> list[Finding]:
    """What is wrong with an environment, from a few episodes of uniform actions.

    `make_env` is a function, its name as `module:function`, a Gymnasium id, or an
    environment. The other arguments are those of `from_gymnasium`.
    """
    build: Any = make_env
    if isinstance(make_env, str):
        build = named_object(make_env) if ":" in make_env else partial(registered, make_env)
    if not callable(build) and not is_object(build):
        raise SettingError(
            f"The environment is a {type(build).__name__}. Pass an environment, its class, or a"
            " function that builds one."
        )
    try:
        with seeds.seeded(0, "check"):
            made = build if is_object(build) else make_first(build)
            if not isinstance(made, TimedEnv):
                source = source_of(kind := kind_of(made), build, made)
                recipe = EnvRecipe(
                    kind, source, reward_is or "amount", dt, episode_duration, horizon
                )
                with closing(source) if isinstance(source, Instance) else nullcontext():
                    return list(_findings(recipe, reward_is))
            if isinstance(made.simulator, OwnSimulator):
                with closing(made.spawn(1, 0)) as lane:
                    # The only instance must not be in another batch's episode.
                    cast(OwnSimulator, lane.simulator).claim()
                    return list(_findings(made.simulator.recipe, made.simulator.recipe.reward_is))
            # hamflow keeps the time, the seeds and the buffers of equations itself.
            rollout = made.spawn(16, 0).rollout(REPLAYED_STEPS, break_when_any_done=False)
            return list(history.of_rollout(rollout, made.layout, made.actions))
    except HamflowError as error:
        return [Finding("refused", str(error))]


def _findings(recipe: EnvRecipe, reward_is: str | None) -> Iterator[Finding]:
    episodes: list[Episode] = []
    with closing(Recorder(recipe)) as recorder:
        while len(episodes) < LEAST_EPISODES or (
            len(episodes) < MOST_EPISODES and sum(len(e.durations) for e in episodes) < ENOUGH_STEPS
        ):
            episodes.append(recorder.play(len(episodes), len(episodes)))
        yield from checks.durations(episodes)
        yield from checks.rewards(episodes, reward_is)
        yield from checks.endings(episodes, recorder.has_limit)
        yield from checks.observations(episodes)
        yield from history.of_episodes(episodes, reward_is, recorder.layout, recorder.actions)
        if isinstance(recipe.make_env, Instance):
            if not recorder.play(0, 0, REPLAYED_STEPS).equals(episodes[0]):
                yield Finding(
                    "seed",
                    "The same seed and actions gave two different episodes, so runs cannot be"
                    " repeated. Unless it is a real plant, take all randomness from reset's seed.",
                    is_problem=False,
                )
        elif recipe.kind is gymnasium_copies:
            yield from _randomness(recipe, recorder, episodes[0])


def _randomness(recipe: EnvRecipe, used: Recorder, first: Episode) -> Iterator[Finding]:
    """Whether an episode follows from its seed and its actions, and from nothing else."""
    with closing(Recorder(recipe)) as fresh:
        if not fresh.play(0, 0, REPLAYED_STEPS).equals(first):
            yield Finding(
                "seed",
                "The same seed and actions gave two different episodes, so runs cannot be repeated."
                " Call super().reset(seed=seed), and draw all randomness from self.np_random.",
            )
            return
        if not used.play(0, 0, REPLAYED_STEPS).equals(first):
            yield Finding(
                "seed",
                "A used environment gave another episode than a new one, from the same seed and"
                " actions. Have reset set all of the state, and call super().reset(seed=seed).",
            )
            return
        if not fresh.play(0, 0, 20, meanwhile=lambda: used.play(1, 1, 2)).equals(first):
            yield Finding(
                "shared state",
                "Stepping one copy changed another's episode, so lanes would disturb each other."
                " Keep the state on self, and use self.np_random in place of np.random.",
            )
        if all(fresh.play(seed, 0, REPLAYED_STEPS).equals(first) for seed in range(1, 9)):
            yield Finding(
                "seed",
                "Every seed gives the same episode. If the system is random, take the seed from"
                " reset; if not, vary its start, or V is learned along few paths.",
                is_problem=False,
            )
        if all(fresh.play(0, other, len(first.durations)).equals(first) for other in (1, 2, 3)):
            yield Finding(
                "actions",
                "Other actions gave the same observations and rewards, so there is nothing to"
                " learn. Check that step uses its action.",
            )
