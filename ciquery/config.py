"""Reads and checks ciquery.toml."""

import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, tzinfo
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ciquery.errors import CiqueryError, UsageError
from ciquery.text import decode, matches, plain_spaces, suggest

FILE_NAME = "ciquery.toml"
MAX_BYTES = 1_000_000
CATEGORIES = ("infrastructure", "timeout", "build", "test", "other")
DEFAULT_RETENTION_DAYS = {"github": 90, "azure": 30}


@dataclass(frozen=True)
class Source:
    provider: str
    name: str
    """owner/repo or organisation/project."""
    url: str | None = None

    @property
    def key(self) -> str:
        return f"{self.provider}:{self.name.lower()}"


@dataclass(frozen=True)
class Waiver:
    job: str
    reason: str
    expires: date
    pipeline: str = "*"
    branch: str = "*"


@dataclass(frozen=True)
class FailureRule:
    category: str
    step: str = ""
    message: str = ""


@dataclass(frozen=True)
class Project:
    name: str
    sources: tuple[Source, ...] = ()
    optional: frozenset[str] = frozenset()
    trunk: tuple[str, ...] = ("main", "master")
    release_branches: tuple[str, ...] = ()
    release_tags: tuple[str, ...] = ()
    gate_jobs: tuple[str, ...] = ()
    required: dict[str, tuple[str, ...]] = field(default_factory=dict)
    waivers: tuple[Waiver, ...] = ()
    pipeline_aliases: dict[str, str] = field(default_factory=dict)
    retention_days: dict[str, int] = field(default_factory=DEFAULT_RETENTION_DAYS.copy)

    def required_on(self, branch: str) -> list[str]:
        """The configured pipeline patterns; none means those that pushes start."""
        return [name for pattern, names in self.required.items() if matches(branch, [pattern]) for name in names]


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    data: Path = Path("data")
    timezone: tzinfo = UTC
    concurrency: int = 8
    timeout_seconds: int = 60
    fresh_hours: int = 24
    failure_rules: tuple[FailureRule, ...] = ()
    projects: dict[str, Project] = field(default_factory=dict)

    def project(self, name: str) -> Project:
        """A project that is not configured, such as an imported one, gets the defaults."""
        return self.projects.get(name) or Project(name)

    @property
    def sample_data(self) -> Path:
        return self.home / "data-sample"

    @property
    def home(self) -> Path:
        return self.path.parent if self.path else Path(os.environ.get("CIQUERY_HOME") or Path.cwd())


def check_project(name: str, known: list[str]) -> None:
    if name not in known:
        hint = suggest(name, known) or f" Known: {', '.join(known) or 'none'}."
        raise UsageError(f"Unknown project {name!r}.{hint}")


def load(path: str | Path | None = None) -> Config:
    """The named file, else CIQUERY_CONFIG, else the nearest above the working directory, else the defaults."""
    config = _read(path or os.environ.get("CIQUERY_CONFIG") or None)
    data = os.environ.get("CIQUERY_DATA")
    return replace(config, data=Path(data).expanduser().absolute()) if data else config


def _read(path: str | Path | None) -> Config:
    if path is None:
        candidates = (folder / FILE_NAME for folder in (Path.cwd(), *Path.cwd().parents))
        path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if path is None:
            return Config(data=Config().home / "data")
    path = Path(path).expanduser().absolute()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CiqueryError("larger than 1 MB, so not a config file.")
        return _config(tomllib.loads(plain_spaces(decode(path.read_bytes()))), path)
    except OSError as error:
        raise CiqueryError(f"{path}: {error.strerror}.") from None
    except RecursionError:
        raise CiqueryError(f"{path}: nested too deeply.") from None
    except (tomllib.TOMLDecodeError, CiqueryError) as error:
        raise CiqueryError(f"{path}: {error}") from None


def github_source(text: str) -> Source:
    """owner/repo, or a URL of the repository or of any page in it."""
    name = r"([\w-][\w.-]*)/([\w.-]*[\w-])"
    if match := re.fullmatch(
        rf"(?:https?://|ssh://git@|git@|(?=(?:www\.)?github\.com/))([^/@]+?)[/:]{name}([/?#].*)?", text
    ):
        host = match[1].removeprefix("www.")
        if host == "api.github.com":
            return github_source(text.replace("api.github.com/repos/", "github.com/").replace("api.", "", 1))
        url = None if host == "github.com" else f"https://{host}"
        return Source("github", f"{match[2]}/{match[3].removesuffix('.git')}", url)
    if match := re.fullmatch(f"{name}/?", text):
        return Source("github", f"{match[1]}/{match[2].removesuffix('.git')}")
    raise UsageError(f"{text!r} is not a GitHub repository: write owner/repo or its URL.")


def azure_source(text: str) -> Source:
    """The URL of a project, or of any page in it."""
    problem = UsageError("an Azure project is a URL such as https://dev.azure.com/organisation/project, with no login.")
    try:
        url = urlsplit(text)
        host, _ = url.hostname or "", url.port
    except ValueError:
        raise problem from None
    folders = [part for part in url.path.split("/_")[0].split("/") if part]
    names = [host.split(".")[0], *folders[-1:]] if host.endswith(".visualstudio.com") else folders[-2:]
    if url.scheme not in ("http", "https") or not host or url.username or len(names) < 2:
        raise problem
    return Source("azure", unquote("/".join(names)), f"{url.scheme}://{url.netloc}/{'/'.join(folders)}")


class _Table:
    """A TOML table that checks types as it is read, and names the place of each mistake."""

    def __init__(self, values: Any, place: str, keys: str | None = None) -> None:
        if not isinstance(values, dict):
            raise CiqueryError(f"{place} must be a table.")
        self.values, self.prefix = values, f"{place}." if place else ""
        for key in values:
            if keys and key not in keys.split():
                hint = suggest(key, keys.split()) or f" Known: {', '.join(keys.split())}."
                raise CiqueryError(f"unknown key {self.prefix}{key}.{hint}")

    def wrong(self, key: str, expected: str) -> CiqueryError:
        return CiqueryError(f"{self.prefix}{key} must be {expected}.")

    def text(self, key: str, default: str | None = None) -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or (key in self.values and not value.strip()):
            raise self.wrong(key, "a text in quotes")
        return value.strip()

    def number(self, key: str, default: int) -> int:
        value = self.values.get(key, default)
        if type(value) is not int or value < 1:
            raise self.wrong(key, "a whole number above 0")
        return value

    def texts(self, key: str, default: tuple[str, ...] = ()) -> tuple[str, ...]:
        value = self.values.get(key, list(default))
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise self.wrong(key, "a text in quotes, or a list of them")
        return tuple(item.strip() for item in items)

    def table(self, key: str, keys: str | None = None) -> "_Table":
        return _Table(self.values.get(key, {}), self.prefix + key, keys)

    def tables(self, key: str, keys: str) -> list["_Table"]:
        if not isinstance(items := self.values.get(key, []), list):
            raise self.wrong(key, "a list of tables")
        return [_Table(item, self.prefix + key, keys) for item in items]


def _config(values: dict[str, Any], path: Path) -> Config:
    top = _Table(values, "", "data timezone concurrency timeout_seconds fresh_hours failure_rules projects")
    try:
        zone = top.text("timezone", "UTC")
        timezone = UTC if zone == "UTC" else ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise top.wrong("timezone", "a zone name such as Europe/Berlin") from None
    projects = {name: _project(top.table("projects"), name) for name in top.table("projects").values}
    seen: set[str] = set()
    for source in (source for project in projects.values() for source in project.sources):
        if source.key in seen:
            raise CiqueryError(f"{source.name} is listed twice; a source belongs to one project.")
        seen.add(source.key)
    return Config(
        path=path,
        data=path.parent / Path(top.text("data", "data")).expanduser(),
        timezone=timezone,
        concurrency=top.number("concurrency", Config.concurrency),
        timeout_seconds=top.number("timeout_seconds", Config.timeout_seconds),
        fresh_hours=top.number("fresh_hours", Config.fresh_hours),
        failure_rules=tuple(map(_failure_rule, top.tables("failure_rules", "category step message"))),
        projects=projects,
    )


def _project(projects: _Table, name: str) -> Project:
    table = projects.table(
        name,
        "github azure optional trunk release_branches release_tags gate_jobs "
        "required waivers pipeline_aliases retention_days",
    )
    try:
        sources = {text: github_source(text) for text in table.texts("github")}
        sources |= {text: azure_source(text) for text in table.texts("azure")}
    except UsageError as error:
        raise CiqueryError(f"projects.{name}: {error}") from None
    if not set(table.texts("optional")) <= set(sources):
        raise table.wrong("optional", "a list of entries from this project's github and azure")
    required, aliases = table.table("required"), table.table("pipeline_aliases")
    retention = table.table("retention_days", "github azure")
    return Project(
        name=name,
        sources=tuple(sources.values()),
        optional=frozenset(sources[text].key for text in table.texts("optional")),
        trunk=table.texts("trunk", Project.trunk),
        release_branches=table.texts("release_branches"),
        release_tags=table.texts("release_tags"),
        gate_jobs=table.texts("gate_jobs"),
        required={branch: required.texts(branch) for branch in required.values},
        waivers=tuple(map(_waiver, table.tables("waivers", "job reason expires pipeline branch"))),
        pipeline_aliases={old: aliases.text(old) for old in aliases.values},
        retention_days={key: retention.number(key, days) for key, days in DEFAULT_RETENTION_DAYS.items()},
    )


def _waiver(table: _Table) -> Waiver:
    try:
        expires = datetime.fromisoformat(str(table.values.get("expires"))).date()
    except ValueError:
        raise table.wrong("expires", "a date such as 2027-01-31") from None
    return Waiver(
        table.text("job"), table.text("reason"), expires, table.text("pipeline", "*"), table.text("branch", "*")
    )


def _failure_rule(table: _Table) -> FailureRule:
    rule = FailureRule(table.text("category"), table.text("step", ""), table.text("message", ""))
    if rule.category not in CATEGORIES:
        raise table.wrong("category", f"one of {', '.join(CATEGORIES)}")
    for key, expression in (("step", rule.step), ("message", rule.message)):
        try:
            re.compile(expression)
        except re.error as error:
            raise table.wrong(key, f"a regular expression ({error})") from None
    return rule
