"""The stable name and the shard group of each of one pipeline's jobs, by the config or else by the rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ciquery.core.config import Project
from ciquery.core.text import first_few, matches, plural
from ciquery.inference.guess import Guess, kept_history
from ciquery.inference.job_names import stable_names
from ciquery.inference.renames import JobHistory, Steps, renamed_jobs
from ciquery.inference.shards import shard_groups


@dataclass
class Identities:
    """Both mappings are by the provider's name of the job."""

    stable: dict[str, str]
    groups: dict[str, str | None]
    guesses: list[Guess]


def configured(by_pattern: dict[str, str], *names: str) -> str | None:
    """The value of the config's first pattern that matches any of these names."""
    fitting = (value for pattern, value in by_pattern.items() if any(matches(name, [pattern]) for name in names))
    return next(fitting, None)


def _members(names: dict[str, str]) -> dict[str, list[str]]:
    """Inverts a mapping from jobs to the names that they share: it gives each shared name's jobs."""
    members = defaultdict(list)
    for job, shared in names.items():
        members[shared].append(job)
    return members


def _joined(members: dict[str, list[str]], jobs: dict[str, JobHistory]) -> dict[str, JobHistory]:
    """One history for each shared name, from those of its members."""
    return {name: JobHistory.joined([jobs[job] for job in names]) for name, names in members.items()}


def identities(
    project: Project, pipeline: str, jobs: dict[str, JobHistory], steps_of: Callable[[list[str]], Steps]
) -> Identities:
    """The stable names and shard groups of one pipeline's jobs.

    `steps_of` gives the steps of the newest pass under any of the names that it is given.
    """
    guessed = {job: job for job in jobs}
    if not matches(pipeline, project.keep_names):
        guessed = stable_names({job: history.lineups for job, history in jobs.items()})
        newest = renamed_jobs(_joined(_members(guessed), jobs))
        aliased = {job: guessed[job] for job in jobs if configured(project.job_aliases, job, guessed[job]) is not None}
        guessed = {job: newest.get(name, name) for job, name in guessed.items()} | aliased
    stable = {}
    for job, guess in guessed.items():
        alias = configured(project.job_aliases, job, guess)
        if alias is None:
            stable[job] = guess
        elif alias == job:
            stable[job] = job
        else:
            stable[job] = guessed.get(alias, alias)
    members = _members(stable)
    shards = shard_groups(_joined(members, jobs), lambda name: steps_of(members[name]))
    shards = {name: group for name, group in shards.items() if project.shard_groups.get(group) != ""}
    stated = {job: configured(project.shard_groups, job, name) for job, name in stable.items()}
    # In the config, an empty group says that the job is no shard.
    groups = {job: shards.get(stable[job]) if group is None else (group or None) for job, group in stated.items()}

    guessed_names = {job: name for job, name in guessed.items() if name != job and name == stable[job]}
    guessed_groups = {job: group for job, group in groups.items() if group and stated[job] is None}
    guesses = [*_name_guess(pipeline, guessed_names, jobs), *_shard_guesses(pipeline, guessed_groups, stable, jobs)]
    return Identities(stable, groups, guesses)


def _runs(names: list[str], jobs: dict[str, JobHistory]) -> int:
    return sum(jobs[name].passes + jobs[name].failures for name in names)


def _name_guess(pipeline: str, names: dict[str, str], jobs: dict[str, JobHistory]) -> Iterator[Guess]:
    if members := _members(names):
        busiest = max(members, key=lambda name: _runs(members[name], jobs))
        example = max(members[busiest], key=lambda job: _runs([job], jobs))
        yield kept_history("job", len(members), pipeline, (example, busiest), _runs(members[busiest], jobs))


def _shard_guesses(
    pipeline: str, groups: dict[str, str], stable: dict[str, str], jobs: dict[str, JobHistory]
) -> Iterator[Guess]:
    """Yields one guess that covers all the shard groups of the pipeline, if it has any."""
    if members := _members(groups):
        names = sorted({stable[job] for job in groups})
        decision = f"takes {plural(len(names), 'job')} for the shards of {first_few(sorted(members), most=2)}"
        reason = "They share runs, differ only in a number that counts up, and are not seen to do different things."
        runs = max(_runs(shards, jobs) // len({stable[job] for job in shards}) for shards in members.values())
        yield Guess(
            "shards",
            pipeline,
            decision,
            reason,
            key="shard_groups",
            value=dict.fromkeys(sorted(members), ""),
            runs=runs,
        )
