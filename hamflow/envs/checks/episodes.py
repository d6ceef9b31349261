"""Checks on what episodes of uniform actions returned."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from hamflow.envs.checks.findings import Finding
from hamflow.envs.checks.recorder import Episode


def durations(episodes: Sequence[Episode]) -> Iterator[Finding]:
    """Whether each step's duration is the time that it advanced."""
    longest = max(episodes, key=lambda episode: len(episode.durations))
    if len(longest.durations) > 8 and all(_is_running_total(e.durations) for e in episodes):
        yield Finding(
            "duration",
            f"The durations grow at every step ({_few(longest.durations)}), like a clock. Report"
            ' the length of the step in info["dt"], not the time since the start.',
        )
        return
    for name in longest.clocks[-1]:
        times = np.array([clocks.get(name, np.nan) for clocks in longest.clocks])
        known = np.isfinite(np.diff(times))
        advanced, told = np.diff(times)[known], np.array(longest.durations)[known]
        # A clock that wraps or counts down is something else, and so is the time of day.
        if len(told) < 2 or (advanced <= 0).any() or _is_wall_clock(times, longest):
            continue
        wrong = np.abs(advanced - told) > 1e-3 * told + 2e-7 * np.abs(times[1:][known])
        if wrong.any():
            first = int(wrong.argmax())
            yield Finding(
                "duration",
                f"On {wrong.mean():.0%} of steps the duration is not what {name} advanced, such as"
                f" {told[first]:.6g} against {advanced[first]:.6g}. Report the time that the step"
                ' really advanced in info["dt"], in the unit of the rewards and discount_rate.',
                # It may be a count of steps.
                is_problem=not (advanced == 1).all(),
            )
            return


def rewards(episodes: Sequence[Episode], reward_is: str | None) -> Iterator[Finding]:
    """Whether rewards say anything, and grow with the duration as `reward_is` implies."""
    duration, reward = (
        np.concatenate([getattr(episode, name) for episode in episodes])
        for name in ("durations", "rewards")
    )
    if not reward.any():
        yield Finding(
            "reward",
            "Every reward was 0 under random actions. Unless there are lumps, learning may never"
            " find one: add a reward that guides it.",
            is_problem=False,
        )
    earned = reward != 0
    x, y = np.log(duration[earned]), np.log(np.abs(reward[earned]))
    if len(x) < 30 or x.std() < 0.05:
        return
    (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
    error = 3 * np.sqrt(abs(covariance[0, 0]))
    seems = "amount" if slope - error > 0.6 else "rate" if abs(slope) + error < 0.3 else None
    if seems and seems != reward_is:
        yield Finding(
            "reward_is",
            f"The reward's size goes as the duration to the power {slope:.2f}, as"
            f" {'an amount' if seems == 'amount' else 'a rate'}'s would. If it is"
            f" {'what the step earned' if seems == 'amount' else 'per unit of time'}, pass"
            f' reward_is="{seems}".',
            # An amount that is paid for each event does not grow with the duration either.
            is_problem=reward_is == "rate",
        )


def endings(episodes: Sequence[Episode], has_limit: bool) -> Iterator[Finding]:
    """Whether a time limit is reported as the end of the problem, or is missing."""
    ended = [episode for episode in episodes if episode.terminated]
    counts = np.array([len(episode.durations) for episode in ended])
    times = np.array([sum(episode.durations) for episode in ended])
    lasts = np.array([episode.durations[-1] for episode in ended])
    if (
        not any(episode.truncated for episode in episodes)
        and not has_limit
        and len(set(counts)) > 2
    ):
        yield Finding(
            "no time limit",
            "No episode was truncated. If a good policy could go on for ever, evaluating it would"
            " never end: return truncated=True at a time limit, or pass episode_duration=.",
            is_problem=False,
        )
    if len(ended) < 4:
        return
    # Endings that depend on the state thin out towards the latest. A limit gathers them there.
    longest = max(len(episode.durations) for episode in episodes)
    at_count = counts == longest
    at_time = times > max(sum(episode.durations[:-1]) for episode in episodes) + 1e-6 * lasts
    at_limit = at_count if at_count.sum() >= at_time.sum() else at_time
    limited = [episode for episode, is_at in zip(ended, at_limit, strict=True) if is_at]
    if longest > 1 and len(limited) >= max(4, len(episodes) / 3) and not _shows_time(limited):
        yield Finding(
            "time limit",
            f"{len(limited)} of {len(episodes)} episodes return terminated=True at the same point,"
            f" about time {times[at_limit].min():.6g}, which the observation does not show. V would"
            " drop to 0 there for no visible reason. Return truncated=True for a time limit; if"
            " the problem really ends then, put the time in the observation.",
        )


def observations(episodes: Sequence[Episode]) -> Iterator[Finding]:
    """Whether observations are the agent's to keep, within their space, and fit float32."""
    if any(episode.rewritten for episode in episodes):
        yield Finding(
            "reused buffer",
            "An observation changed after it was returned, so step writes into the same array."
            " hamflow copies it at once, but any wrapper, log or midpoint that keeps it sees the"
            " later state. Return a copy.",
        )
    if stray := next((episode.stray for episode in episodes if episode.stray), None):
        message = f"{stray} lies outside observation_space. Check the state, or widen the space."
        yield Finding("bounds", message, is_problem=False)
    seen = np.concatenate([episode.observations for episode in episodes]).astype(np.float64)
    size, spread = np.abs(seen.mean(0)), seen.std(0)
    coarse = (spread < 1e-5 * size) & ((spread > 0) | (size > 2**24))
    if coarse.any():
        column = int(coarse.argmax())
        yield Finding(
            "precision",
            f"Entry {column} of the observation varies by {spread[column]:.3g} around"
            f" {size[column]:.3g}, which float32 blurs. Subtract its offset.",
        )


def _is_running_total(told: Sequence[float]) -> bool:
    return bool((np.diff(told) > 0).all()) and (len(told) <= 8 or told[-1] > 2 * told[0])


def _is_wall_clock(times: np.ndarray, episode: Episode) -> bool:
    """Whether every step's reading is within 10 s of what one of the machine's clocks showed."""
    apart = np.abs(times[1:, None] - np.array(episode.machine_clocks[1:]))
    return bool((np.nanmax(apart, 0) < 10).any())


def _shows_time(episodes: Sequence[Episode]) -> bool:
    """Whether one or two entries of the observation tell how late it is, even near the end."""
    seen = np.concatenate([each.observations[1:] for each in episodes]).astype(np.float64)
    # A little noise breaks the ties of an entry that has come to rest.
    generator = np.random.default_rng(0)
    which = np.repeat(np.arange(len(episodes)), [len(each.durations) for each in episodes])
    for lengths in ([e.durations for e in episodes], [np.ones(len(e.durations)) for e in episodes]):
        times = np.concatenate([np.cumsum(each) for each in lengths])
        late = times > 0.7 * times.max()
        asked, known = late & (which == 0), which > 0
        # The time of the most alike observation of another episode should be about the same.
        allowed = 1.5 * np.median(np.diff(np.sort(times[asked])) if asked.sum() > 1 else times[0])
        columns = [[k] for k in range(seen.shape[1])] + [
            [k - 1, k] for k in range(1, seen.shape[1])
        ]
        for chosen in columns[:2_000]:
            points = seen[:, chosen] + 1e-6 * seen[:, chosen].std(0) * generator.normal(
                size=(len(seen), 1)
            )
            nearest = KDTree(points[known]).query(points[asked])[1]
            if np.quantile(np.abs(times[known][nearest] - times[asked]), 0.9) <= allowed:
                return True
    return False


def _few(numbers: Sequence[float]) -> str:
    return ", ".join(f"{number:.3g}" for number in numbers[:4]) + ", …"
