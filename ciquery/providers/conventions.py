"""What a provider's rows mean, where providers differ. Other code asks here, and never names a provider."""

from dataclasses import dataclass

Triggers = tuple[str, ...]
"""The values of a run's `trigger` for which something holds."""


@dataclass(frozen=True)
class Conventions:
    """How one provider behaves. The defaults fit a CI service that builds repositories which are hosted elsewhere."""

    title: str
    hosts_repository: bool = False
    """A source is one repository, with its own pull requests and workflow files."""
    runs_start_on_head: bool = False
    """A run is created as soon as it is asked for, on its branch's newest commit. Else it may build any old one."""
    reruns_move_creation: bool = False
    """A re-run may give its own time as the run's creation. Its first jobs and its id, as ids rise, tell better."""
    reports_runs_as_checks: bool = False
    """A whole run is a check on the commit, under its pipeline's name."""
    tells_only_run_waits: bool = False
    """The provider says how long a run waited for its first runner, but not how long each job did."""
    bills_whole_minutes: bool = False
    timeouts_are_limits: bool = False
    """A job's `timed_out` always means that it ran into its time limit, and never that its runner was lost."""
    has_unique_job_ids: bool = False
    """No two runs or attempts give a job the same id."""
    answers_azp_comments: bool = False
    """A comment `/azp run` on a pull request starts its pipelines."""
    pull_request_retention_days: int | None = None
    """How long the provider keeps the runs of pull requests, if it deletes them sooner than others."""
    hosted_runners: str | None = None
    """A pattern for the names of the provider's own runners. The names recur, though each is a new machine."""
    is_housekeeping: Triggers = ()
    """Triggers that come from issues, comments, labels and the like, or run the base's code on a pull request."""
    is_started_by_provider: Triggers = ()
    """Triggers of runs that the provider starts by itself, without a file in the repository."""
    starts_on_default_branch: Triggers = ()
    """Triggers whose runs are always on the default branch."""
    tests_another_commit: Triggers = ()
    """Triggers whose runs carry the default branch's sha, whatever commit they check out."""


CONVENTIONS = {
    "github": Conventions(
        "GitHub",
        hosts_repository=True,
        runs_start_on_head=True,
        bills_whole_minutes=True,
        timeouts_are_limits=True,
        has_unique_job_ids=True,
        hosted_runners=r"(GitHub Actions|Hosted Agent)( \d+)?",
        is_housekeeping=(
            *("issues", "issue_comment", "pull_request_target", "pull_request_review", "pull_request_review_comment"),
            *("discussion", "discussion_comment", "label", "milestone", "project", "project_card"),
            *("watch", "fork", "delete", "gollum"),
        ),
        is_started_by_provider=("dynamic",),
        starts_on_default_branch=("schedule", "issues", "issue_comment"),
        tests_another_commit=("workflow_run",),
    ),
    "azure": Conventions(
        "Azure",
        reruns_move_creation=True,
        reports_runs_as_checks=True,
        tells_only_run_waits=True,
        answers_azp_comments=True,
        pull_request_retention_days=10,
        hosted_runners=r"(Azure Pipelines|Hosted Agent)( \d+)?",
    ),
}


def conventions_of(provider: str) -> Conventions:
    """Returns a provider's conventions. One that only a later release knows gets the defaults."""
    return CONVENTIONS.get(provider) or Conventions(provider)
