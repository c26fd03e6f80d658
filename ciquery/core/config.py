"""Reads and checks ciquery.toml."""

import os
import re
import tomllib
from collections import Counter
from datetime import UTC, date, datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, StringConstraints, ValidationError, WrapValidator, model_validator

from ciquery.core.errors import CiqueryError, UsageError, reason
from ciquery.core.sources import Source, azure_source, github_source
from ciquery.core.text import decode, first_few, linear_regex, matches, plain_spaces, suggest

FILE_NAME = "ciquery.toml"
MAX_BYTES = 1_000_000


def must_be(expected: str, convert: Any = lambda value: value) -> WrapValidator:
    """A validator that converts a value, and reports any mistake in it by saying what it must be."""

    def check(value: Any, validate: Any) -> Any:
        try:
            return validate(convert(value))
        except (ValueError, TypeError, KeyError, OSError, re.error) as error:
            detail = f" ({error})" if isinstance(error, re.error) else ""
            raise ValueError(f" must be {expected}{detail}.") from None

    return WrapValidator(check)


USUAL_TRUNKS = ("main", "master")
Category = Literal["infrastructure", "timeout", "build", "test", "other"]
Text = Annotated[str, Field(min_length=1), must_be("a text in quotes")]
Texts = Annotated[
    tuple[Text, ...], must_be("a text in quotes, or a list of them", lambda v: [v] if type(v) is str else v)
]
Count = Annotated[int, Field(strict=True, gt=0), must_be("a whole number above 0")]
Price = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False), must_be("a number, 0 or more")]
Regex = Annotated[Text, must_be("a regular expression", lambda text: re.compile(text).pattern)]
Day = Annotated[date, must_be("a date such as 2027-01-31", lambda day: datetime.fromisoformat(str(day)).date())]
Zone = Annotated[tzinfo, must_be("a zone name such as Europe/Berlin", lambda z: UTC if z == "UTC" else ZoneInfo(z))]
WebAddress = Annotated[
    str, Field(pattern=r"^https?://\S+$"), must_be('an address such as "https://ci.example/reports"')
]
Switch = Annotated[bool, Field(strict=True), must_be("true or false")]
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False), must_be("a text in quotes")]
Role = Literal["cause", "verdict", "pass", "retry", "start", "progress", "noise"]
Level = Literal["decisive", "report", "error", "summary", "vague", "plain", "echo"]
LEVELS = {"decisive": 95, "report": 82, "error": 66, "summary": 48, "vague": 32, "plain": 12, "echo": 4}
"""How much a line of a log tells, and the weight that goes with it."""


def _patterns(value: Any) -> list[str]:
    return [linear_regex(pattern).pattern for pattern in ([value] if isinstance(value, str) else value)]


class Table(BaseModel, frozen=True, str_strip_whitespace=True, arbitrary_types_allowed=True):
    """A table of the config file. It refuses keys that it does not know."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        keys = {name: field for name, field in cls.model_fields.items() if not field.exclude}
        for key in values:
            if key not in keys:
                hint = suggest(key, keys) or f" Known: {', '.join(keys)}."
                raise ValueError(f".{key}.{hint}")  # By the first dot, `_explain` knows it for an unknown key.
        # A key that is missing gets the same advice as a wrong value.
        return {name: None for name, field in keys.items() if field.is_required()} | values


class Waiver(Table, frozen=True):
    job: Text
    reason: Text
    expires: Day
    pipeline: Text = "*"
    branch: Text = "*"


class FailureRule(Table, frozen=True):
    category: Annotated[Category, must_be(f"one of {', '.join(get_args(Category))}")]
    step: Regex = ""
    message: Regex = ""

    def fits(self, step: str, message: str) -> bool:
        return bool(re.search(self.step, step, re.IGNORECASE) and re.search(self.message, message, re.IGNORECASE))


class LogRule(Table, frozen=True):
    """What a line of a log means. docs/logs.md explains each key."""

    match: Annotated[tuple[Verbatim, ...], Field(min_length=1), must_be("an RE2 pattern, or a list of them", _patterns)]
    hint: Annotated[Verbatim | None, must_be("an RE2 pattern", lambda text: linear_regex(text).pattern)] = None
    role: Annotated[Role, must_be(f"one of {', '.join(get_args(Role))}")] = "cause"
    category: Annotated[Category | None, must_be(f"one of {', '.join(get_args(Category))}")] = None
    name: Text | None = None
    level: Annotated[Level | None, must_be(f"one of {', '.join(LEVELS)}")] = None
    weight: Annotated[int, Field(strict=True, ge=0, le=100), must_be("a whole number from 0 to 100")] = 100
    certain: Switch = False
    ends: Switch = False
    first: Switch = False
    detail: Annotated[int, Field(strict=True, ge=0, le=8), must_be("a whole number from 0 to 8")] = 0
    crash: Switch = False
    coarse: Switch = False
    final: Switch = False
    opens: Text | None = None
    within: Text | None = None
    joiner: Verbatim = ""
    wraps_until: Verbatim = ""

    @model_validator(mode="before")
    @classmethod
    def _weight_of_level(cls, values: Any) -> Any:
        level = values.get("level") if isinstance(values, dict) else None
        return {"weight": LEVELS[level]} | values if isinstance(level, str) and level in LEVELS else values


class Retention(Table, frozen=True):
    github: Count = 90
    azure: Count = 30


def _share(value: Any) -> Any:
    return float(value.removesuffix("%")) / 100 if isinstance(value, str) and value.endswith("%") else value


def _seconds(text: Any) -> float:
    if not re.fullmatch(r"(\d+(\.\d+)? ?[dhms] ?)+", text):
        raise ValueError
    units = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+) ?([dhms])", text))


Share = Annotated[float, Field(strict=True, ge=0, lt=1), must_be('a share such as "10%" or 0.1', _share)]
Seconds = Annotated[float, must_be('a time in quotes, such as "45m" or "1h30m"', _seconds)]
Amount = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False), must_be("a number for one week, such as 2000")]


class Targets(Table, frozen=True):
    trunk_failure_rate: Share | None = None
    contributor_wait: Seconds | None = None
    time_to_recover: Seconds | None = None
    runner_hours: Amount | None = None
    cost: Amount | None = None
    pool_wait: dict[str, Seconds] = {}


class Claims(Table, frozen=True):
    """What one team owns."""

    pipelines: Texts = ()
    jobs: Texts = ()
    pools: Texts = ()
    tests: Texts = ()


class Project(Table, frozen=True):
    name: str = Field(default="", exclude=True)
    github: Texts = ()
    azure: Texts = ()
    optional: Texts = ()
    trunk: Texts = USUAL_TRUNKS
    release_branches: Texts = ()
    release_tags: Texts = ()
    gate_jobs: Texts = ()
    admission_jobs: Texts = ()
    ordinary_jobs: Texts = ()
    required: dict[str, Texts] = {}
    required_jobs: dict[str, Texts] = {}
    tests_branch: dict[str, Text] = {}
    waivers: tuple[Waiver, ...] = ()
    pipeline_aliases: dict[str, Text] = {}
    job_aliases: dict[str, Text] = {}
    step_aliases: dict[str, Text] = {}
    keep_names: Texts = ()
    shard_groups: dict[str, Annotated[str, must_be("a text in quotes")]] = {}
    chores: Texts = ()
    not_chores: Texts = ()
    evidence: Texts = ()
    not_evidence: Texts = ()
    not_machines: Texts = ()
    complete_imports: Switch = False
    work_jobs: dict[str, Texts] = {}
    price_per_minute: dict[str, Price] = {}
    targets: Targets = Targets()
    owners: dict[str, Claims] = {}
    retention_days: Retention = Retention()
    logs: Switch = True

    @cached_property
    def sources(self) -> dict[Source, bool]:
        """Each source, and whether it is optional."""
        parsers = dict.fromkeys(self.github, github_source) | dict.fromkeys(self.azure, azure_source)
        return {parse(text): text in self.optional for text, parse in parsers.items()}

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if sum(self.sources.values()) != len(set(self.optional)):
            raise ValueError(": optional must be a list of entries from this project's github and azure.")
        return self

    def team_of(self, **names: list[str]) -> str | None:
        """The team that owns these `tests`, `jobs`, `pools` or `pipelines`. The narrowest claimed kind decides."""
        for kind in ("tests", "jobs", "pools", "pipelines"):
            for name in filter(None, names.get(kind, ())):
                forms = [name, *name.split(", ")] if kind == "pools" else [name]  # A pool also goes by each label.
                for team, claims in self.owners.items():
                    if any(matches(form, getattr(claims, kind)) for form in forms):
                        return team
        return None

    def required_on(self, branch: str) -> list[str]:
        """The patterns of the pipelines that the config requires on this branch."""
        return _for_branch(self.required, branch)

    def required_jobs_on(self, branch: str) -> list[str]:
        return _for_branch(self.required_jobs, branch)


def _for_branch(by_pattern: dict[str, tuple[str, ...]], branch: str) -> list[str]:
    return [name for pattern, names in by_pattern.items() if matches(branch, [pattern]) for name in names]


class Config(Table, frozen=True):
    path: Path | None = Field(default=None, exclude=True)
    data: Annotated[Path, must_be("a text in quotes", lambda text: str.strip(text) or None)] = Path("data")
    timezone: Zone = UTC
    concurrency: Count = 8
    timeout_seconds: Count = 60
    fresh_hours: Count = 24
    currency: Text = "USD"
    reports_url: WebAddress | None = None
    failure_rules: tuple[FailureRule, ...] = ()
    log_rules: tuple[LogRule, ...] = ()
    projects: dict[str, Project] = {}

    @model_validator(mode="after")
    def _name_projects(self) -> Self:
        self.projects.update({name: item.model_copy(update={"name": name}) for name, item in self.projects.items()})
        sources = [source for project in self.projects.values() for source in project.sources]
        uses = Counter(source.key for source in sources)
        for source in sources:
            if uses[source.key] > 1:
                raise ValueError(f"{source.name} is listed twice; a source belongs to one project.")
        return self

    def project(self, name: str) -> Project:
        """A project that is not configured, such as an imported one, gets the defaults."""
        return self.projects.get(name) or Project().model_copy(update={"name": name})

    def check_team(self, team: str) -> None:
        teams = [name for project in self.projects.values() for name in project.owners]
        if team not in teams:
            example = 'The config names none; add a table such as [projects.NAME.owners.Build] with jobs = ["build*"].'
            known = f"Known: {first_few(teams, most=20)}." if teams else example
            raise UsageError(f"Unknown team {team!r}.{suggest(team, teams) or ' ' + known}")

    @property
    def home(self) -> Path:
        return self.path.parent if self.path else Path(os.environ.get("CIQUERY_HOME") or Path.cwd())


def check_project(name: str, known: list[str]) -> None:
    if name not in known:
        hint = suggest(name, known) or f" Known: {', '.join(dict.fromkeys(known)) or 'none'}."
        raise UsageError(f"Unknown project {name!r}.{hint}")


def load(path: str | Path | None = None) -> Config:
    """The named file, else CIQUERY_CONFIG, else the nearest above the working directory, else the defaults."""
    nearby = (folder / FILE_NAME for folder in (Path.cwd(), *Path.cwd().parents))
    path = path or os.environ.get("CIQUERY_CONFIG") or next(filter(Path.is_file, nearby), None)
    config = _read(Path(path).expanduser().absolute()) if path else Config()
    chosen = os.environ.get("CIQUERY_DATA")
    data = Path(chosen).expanduser().absolute() if chosen else config.home / config.data.expanduser()
    return config.model_copy(update={"data": data})


def _read(path: Path) -> Config:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CiqueryError("larger than 1 MB, so not a config file.")
        values = tomllib.loads(plain_spaces(decode(path.read_bytes())))
        return Config.model_validate(values).model_copy(update={"path": path})
    except RecursionError:
        raise CiqueryError(f"{path}: nested too deeply.") from None
    except ValidationError as error:
        raise CiqueryError(f"{path}: {_explain(error.errors()[0])}") from None
    except tomllib.TOMLDecodeError as error:
        is_repeated = re.match("Cannot (overwrite|declare)", str(error))
        advice = ". That key or heading is in the file twice; join the two." if is_repeated else ""
        raise CiqueryError(f"{path}: {error}{advice}") from None
    except (CiqueryError, OSError) as error:
        raise CiqueryError(f"{path}: {reason(error)}") from None


_TABLE_EXAMPLES = {
    "pool_wait": 'pool_wait = { "gpu*" = "15m" }',
    "targets": 'targets = { trunk_failure_rate = "10%" }',
    "owners": 'owners = { Runtime = { pipelines = ["Linux*"] } }',
}


def _explain(mistake: Any) -> str:
    """One of pydantic's errors as a sentence that names the key."""
    place = ".".join(part for part in mistake["loc"] if isinstance(part, str))
    shape = " must be a list of tables." if mistake["type"] == "tuple_type" else " must be a table."
    if example := next((text for key, text in _TABLE_EXAMPLES.items() if key in mistake["loc"]), None):
        shape = f" must be a table, as in {example}."
    problem = mistake.get("ctx", {}).get("error", shape)
    if isinstance(problem, UsageError):
        return f"{place}: {problem}"
    return f"unknown key {(place + str(problem)).lstrip('.')}" if str(problem).startswith(".") else f"{place}{problem}"
