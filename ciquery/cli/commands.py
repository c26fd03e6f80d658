"""The command line. Commands import what they need themselves, so that `--help` starts at once."""

import atexit
import functools
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import ciquery
from ciquery.core.errors import CiqueryError, CiqueryWarning, UsageError, reason
from ciquery.core.text import amount, one_line, plural

# Exit statuses.
FAILED = 1
WRONG_CALL = 2
INCOMPLETE = 3
PATH = click.Path(path_type=Path)


def warn(line: object) -> None:
    click.echo(one_line(line), err=True)


def shared_options(function: Callable[..., Any]) -> Callable[..., Any]:
    function = click.option("--data", type=PATH, metavar="DIR", help="The cache. Default: the config's.")(function)
    return click.option("--config", type=PATH, metavar="FILE", help="Default: the nearest ciquery.toml.")(function)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(ciquery.__version__)
@shared_options
def main(config: Path | None, data: Path | None) -> None:
    """CI analytics for GitHub Actions and Azure Pipelines.

    Exit status: 0 done, 1 failed, 2 wrong call, 3 incomplete but consistent.
    """
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace", **({} if stream.isatty() else {"encoding": "utf-8"}))


def command(name: str) -> Callable[[Callable[..., int | None]], click.Command]:
    """A command that takes --config and --data, returns its exit status, and explains its errors in one line."""

    def register(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            # --config and --data may also stand before the command's name.
            for key, value in click.get_current_context().find_root().params.items():
                arguments[key] = arguments[key] or value
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("always", CiqueryWarning)
                    warnings.showwarning = lambda message, *_, **__: warn(message)
                    status = function(**arguments)
            except (CiqueryError, OSError) as error:
                if os.environ.get("CIQUERY_TRACEBACK") or isinstance(error, BrokenPipeError):
                    raise
                path = getattr(error, "filename", None)
                warn(f"{path}: {reason(error)}" if path else error)
                status = WRONG_CALL if isinstance(error, UsageError) else FAILED
            except KeyboardInterrupt:
                warn("Interrupted.")
                status = INCOMPLETE
            sys.exit(status or 0)

        return main.command(name)(shared_options(run))

    return register


def _favour_throughput() -> None:
    """Tunes the interpreter for the commands that work for seconds, on several threads."""
    sys.setswitchinterval(0.001)  # A thread that wakes with an answer should not wait long for a busy one.
    gc.set_threshold(200_000)  # Rows hold no cycles, and looking for some stops every thread.
    atexit.register(gc.freeze)  # Nor is there any need to look for them on the way out.


def load_config(path: Path | None) -> Any:
    from ciquery.core.config import load

    return load(path)


def open_cache(config: Path | None, data: Path | None) -> "ciquery.History":
    """Opens the history, and warns if it is the sample or if there is no cache yet."""
    from ciquery.cache import Cache

    history = ciquery.open(data, config)
    if history.simulated:
        warn("Simulated data: this is the sample history, not real runs.")
    elif not Cache(history.path).exists:
        warn(f"{history.path} holds no cache yet. Run `ciquery sync`, or `ciquery demo` for a sample.")
    return history


@contextmanager
def pointing_to_assumptions(root: Path) -> Iterator[None]:
    """Points the user to `ciquery assumptions` if the block gave an empty cache its first runs."""
    from ciquery.cache import Cache

    was_empty = not Cache(root).files("runs")
    yield
    if was_empty and Cache(root).files("runs"):
        click.echo("See what ciquery guessed about your project, and how to correct it: `ciquery assumptions`.")


@command("sync")
@click.argument("projects", nargs=-1, metavar="[PROJECT]...")
@click.option("--since", metavar="WHEN", help="A date, timestamp, ISO week or age (8w). A first sync: five weeks.")
@click.option("--until", metavar="WHEN", help="Exclusive. Default: now.")
@click.option("--max-requests", type=click.IntRange(min=0), metavar="N", help="Stop after this many requests.")
@click.option("--wait", is_flag=True, help="Sleep through a quota reset instead of stopping.")
@click.option("--reserve", type=click.IntRange(0, 99), default=10, metavar="PERCENT", help="Of the quota. Default: 10.")
def sync_command(config: Path | None, data: Path | None, projects: tuple[str, ...], **options: Any) -> int:
    """Fetch the runs, jobs and steps that the cache lacks."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own pool keeps what it frees.
    from ciquery.ingest.sync import sync

    settings = load_config(config)
    _favour_throughput()
    root = data or settings.data
    with pointing_to_assumptions(root):
        result = sync(settings, root, list(projects), **options)
        click.echo("\n".join(result.summary))
    if result.incomplete:
        from ciquery.metrics.coverage import retention_warnings

        for line in retention_warnings(ciquery.open(data, config).query):
            warn(line)
        warn("Everything fetched is saved. Run `ciquery sync` again to go on.")
    if result.failed:
        return FAILED
    return INCOMPLETE if result.incomplete else 0


@command("import")
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
@click.option("--project", metavar="NAME", help="The project for sources that the config does not name.")
def import_command(config: Path | None, data: Path | None, paths: tuple[Path, ...], project: str | None) -> int:
    """Read saved API JSON, logs, workflow files and pasted pages."""
    from ciquery.core.config import check_project
    from ciquery.ingest.importer import import_files

    settings = load_config(config)
    # A config that was merely found nearby has no say over another cache's projects.
    if project and settings.projects and (config or not data):
        check_project(project, list(settings.projects))
    root = data or settings.data
    with pointing_to_assumptions(root):
        result = import_files(list(paths), root, project, settings)
        for problem in result.problems:
            warn(problem)
        if result.files:
            counts = {
                "run": len(result.runs),
                "workflow": result.workflows,
                "/azp comment": result.comments,
                "log": result.logs,
            }
            contents = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
            click.echo(f"Read {plural(result.files, 'file')}: {contents or 'no runs'}.")
    return FAILED if result.problems else 0


@command("sql")
@click.argument("query")
@click.option("--format", "style", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
def sql_command(config: Path | None, data: Path | None, query: str, style: str) -> None:
    """Run one read-only SELECT over runs, jobs and steps."""
    from ciquery.cli import terminal

    click.echo(terminal.FORMATS[style](open_cache(config, data).sql(query)))


@command("status")
def status_command(config: Path | None, data: Path | None) -> None:
    """Show what the cache holds, how fresh it is, and what is missing."""
    from ciquery.cache.layout import Cache, raise_if_any
    from ciquery.cli import terminal
    from ciquery.metrics.coverage import retention_warnings

    history = open_cache(config, data)
    raise_if_any(Cache(history.path).damaged())
    click.echo(terminal.status(history))
    for line in retention_warnings(history.query):
        warn(line)


@command("assumptions")
@click.option("--project", metavar="NAME", help="Default: every project.")
@click.option("--format", "style", type=click.Choice(["text", "csv", "json"]), default="text", show_default=True)
def assumptions_command(config: Path | None, data: Path | None, project: str | None, style: str) -> None:
    """List what ciquery guessed, why, and the config that overrules it."""
    from ciquery.cli import terminal
    from ciquery.core.config import check_project

    history = open_cache(config, data)
    if project:
        check_project(project, [*history.config.projects, *history.projects])
    show = terminal.assumptions if style == "text" else terminal.FORMATS[style]
    click.echo(show(history.assumptions(project=project)))


@command("check")
@click.option("--project", metavar="NAME", help="Default: every project.")
@click.option("--branch", metavar="B", help="Default: the trunk, or with --sha any branch that has the commit.")
@click.option("--sha", metavar="S", help="A commit or a tag. Default: the branch's newest commit.")
@click.option("--fetch", is_flag=True, help="First ask for the branch's real head and the runs that decide it.")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
def check_command(config: Path | None, data: Path | None, fetch: bool, style: str, **asked: Any) -> int:
    """Say whether a commit can ship: exit 0 ready, 1 not ready, 3 not enough data."""
    from ciquery.cli import check
    from ciquery.release.conditions import NOT_READY, UNKNOWN

    for name, value in asked.items():
        if value is not None and not value.strip():
            raise UsageError(f"--{name} is empty. If it comes from a variable, that is not set.")
    unread = {}
    if fetch:
        from ciquery.ingest.refresh import refresh

        settings = load_config(config)
        unread = refresh(settings, data or settings.data, **asked)
    answer = check.ask(open_cache(config, data), unread, **asked)
    click.echo(answer.as_json() if style == "json" else answer.as_text())
    return {NOT_READY: FAILED, UNKNOWN: INCOMPLETE}.get(answer.verdict, 0)


@command("explain")
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
def explain_command(config: Path | None, data: Path | None, logs: tuple[str, ...], style: str) -> int:
    """Say why a job failed, and which tests.

    LOG is a job's log, plain or gzipped, a run's zip, or - for stdin. A job's or run's link or id reads the cache.
    """
    from ciquery.cli import explain

    if not logs and sys.stdin.isatty():
        raise UsageError("Give a log, a job's link or its id, or pipe a log in.")
    settings = load_config(config)
    answers = []
    status = 0
    history = open_cache(config, data) if any(map(explain.is_job, logs)) else None
    for log in logs or ("-",):
        try:
            answers += explain.from_cache(log, history) if explain.is_job(log) else explain.from_file(log, settings)
        except (CiqueryError, OSError) as error:
            warn(f"{log}: {reason(error)}")
            status = FAILED
    marks = {"simulated": True} if history and history.simulated else {}
    text = explain.as_json(answers, marks) if style == "json" else explain.as_text(answers)
    if text:
        click.echo(text)
    return status


@command("report")
@click.option("--week", metavar="2026-W51", help="Default: the last complete week.")
@click.option("--period", metavar="P", help="A week, a month (2026-03), a quarter (2026-Q1), or TAG..TAG.")
@click.option("--project", metavar="NAME", help="Default: every project.")
@click.option("--team", metavar="NAME", help="Tell only the problems of one of the config's owners.")
@click.option("--out", type=PATH, metavar="DIR", help="Default: reports/<week>/ beside the config.")
@click.option("--notes", type=PATH, metavar="FILE", help="Markdown to include. Default: notes/<week>.md, if it exists.")
@click.option("--notebook", type=PATH, metavar="FILE", help="Your own copy of the report notebook.")
def report_command(config: Path | None, data: Path | None, period: str | None, **options: Any) -> None:
    """Write the weekly report as HTML, Markdown and JSON."""
    if period is not None and (options["week"] or not period.strip()):
        raise UsageError("Give either --week or one --period, such as 2026-W51, 2026-03, 2026-Q1 or v1.2..v1.3.")
    options["week"] = options["week"] or period
    _favour_throughput()
    from ciquery.report.publish import publish

    paths, notices = publish(load_config(config).home, config=config, data=data, **options)
    for notice in notices:
        warn(notice)
    click.echo("\n".join(map(str, paths)))


@command("send")
@click.argument("folder", type=PATH, required=False)
@click.option("--dry-run", is_flag=True, help="Print the digest, and send nothing.")
@click.option("--link", metavar="URL", help="Where readers find the report. Default: under the config's reports_url.")
def send_command(config: Path | None, data: Path | None, folder: Path | None, dry_run: bool, link: str | None) -> int:
    """Send a written report's digest to the addresses in CIQUERY_SEND_TO. Default: the newest report's."""
    from ciquery.report.delivery import deliver
    from ciquery.report.digest import digest_of, link_to, newest_report

    settings = load_config(config)
    if folder and not folder.exists() and ":/" in folder.as_posix()[2:]:
        raise UsageError("That looks like an address. Put it into CIQUERY_SEND_TO, and give a report's folder here.")
    if not folder:
        folder = newest_report(settings.home / "reports")
    elif folder.is_file():
        folder = folder.parent
    digest = digest_of(folder, link or link_to(folder, settings.reports_url))
    if dry_run:
        click.echo(f"{digest.title}\n\n{digest.body}")
        return 0
    status = 0
    for message, has_arrived in deliver(digest):
        if has_arrived:
            click.echo(message)
        else:
            warn(message)
            status = FAILED
    return status


@command("demo")
def demo_command(config: Path | None, data: Path | None) -> None:
    """Write the simulated sample history, apart from real data."""
    history = ciquery.open(data, config, sample=True)
    click.echo(f"{history.path} holds a simulated history of {amount(len(history.runs()))} runs.")
    click.echo(f'Try: ciquery report --data "{history.path}"')


@command("lab")
@click.argument("jupyter_arguments", nargs=-1, metavar="[-- JUPYTER_OPTION...]")
def lab_command(config: Path | None, data: Path | None, jupyter_arguments: tuple[str, ...]) -> int:
    """Open the notebooks in JupyterLab."""
    from ciquery.core.workspace import run_lab

    return run_lab(config, data, list(jupyter_arguments))


@command("init")
@click.argument("repository", metavar="OWNER/REPO")
@click.option("--azure", metavar="URL", help="The project's Azure Pipelines, if it has any.")
def init_command(config: Path | None, data: Path | None, repository: str, azure: str | None) -> None:
    """Write a config and the notebooks for a new project."""
    from ciquery.core.workspace import init

    path = init(repository, azure, config, data)
    click.echo(f"Wrote {path} and notebooks beside it. Set GITHUB_TOKEN, then run `ciquery sync`.")


@command("repair")
def repair_command(config: Path | None, data: Path | None) -> None:
    """Set damaged cache files aside and keep the rest."""
    from ciquery.cache import Cache, repair

    root = data or load_config(config).data
    if not Cache(root).exists:
        raise CiqueryError(f"{root} holds no cache.")
    broken = repair(root)
    for path in broken:
        click.echo(f"Damaged or missing, so rebuilt without its rows: {path}")
    again = f"What was left of them is in {root / 'damaged'}. `ciquery sync` fetches again what the provider still has."
    click.echo(again if broken else "Every file reads well.")
