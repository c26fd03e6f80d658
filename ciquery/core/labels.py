"""Short names for people. Two names never become one."""

import re
from collections import Counter
from collections.abc import Iterable

from ciquery.core.text import one_line, shorten

_WORD = re.compile(r"[^ /_:-]+[ /_:-]*|[ /_:-]+")
_CUTS = ((r"\b([\da-f]{7})[\da-f]{33}\b", r"\1"), (r"(\([^,()]+),[^()]+\)", r"\1)"), (r"^.* / (.{16,})", r"… / \1"))
_PLACEHOLDER = re.compile(r"[ ,@_-]*<(sha|version|date|id|n)>")
_ARGUMENTS = re.compile(r" ?\(([^,()]*)[^()]*\)")


def _elided(words: list[str], uses: Counter[str], width: int) -> str:
    kept, middle = list(words), len(words) / 2
    for place in sorted(range(1, len(words)), key=lambda place: (-uses[words[place]], abs(place - middle))):
        if len(re.sub("…+", "…", "".join(kept))) <= width:
            break
        kept[place] = "…"
    return re.sub(r"[ …]*…", "…", "".join(kept))


def numbered(labels: list[str]) -> list[str]:
    """The last resort for labels that are still alike."""
    uses = Counter(labels)
    return [
        label + (f" [{labels[: place + 1].count(label)}]" if uses[label] > 1 else "")
        for place, label in enumerate(labels)
    ]


def distinct(names: Iterable[str], width: int) -> dict[str, str]:
    """A label for each name. What tells least gives way: a sha's end, a matrix's values, a caller, common words."""
    cut = {name: one_line(name)[:500] for name in names}
    for pattern, replacement in _CUTS:
        tried = {name: re.sub(pattern, replacement, text) if len(text) > width else text for name, text in cut.items()}
        alike = Counter(tried.values())
        cut |= {name: text for name, text in tried.items() if alike[text] == 1}
    words = {name: _WORD.findall(text) for name, text in cut.items()}
    uses = Counter(word for own in words.values() for word in set(own))
    labels = []
    for name, own in words.items():
        label = _elided(own, uses, width)
        labels.append(label if min(width / 2, len(cut[name])) <= len(label) <= width else shorten(name, width))
    return dict(zip(words, numbered(labels), strict=True))


def _forms(job: str) -> list[str]:
    """From the shortest to the whole name, without what changes from run to run."""
    steady = re.sub(r" ?\(\)|(?<=\(), ?", "", _PLACEHOLDER.sub("", job)).strip() or job
    whole = " / ".join(dict.fromkeys(steady.split(" / ")))
    return [
        form.strip() or whole
        for part in (whole.rpartition(" / ")[2], whole)
        for form in (_ARGUMENTS.sub("", part), _ARGUMENTS.sub(r" (\1)", part), part)
    ]


def job_names(jobs: Iterable[str]) -> dict[str, str]:
    """What people call each of a pipeline's jobs. Twins, which differ only in what changes, get the same name."""
    forms = {job: _forms(job) for job in jobs}
    uses = Counter(form for own in set(map(tuple, forms.values())) for form in set(own))
    # Shards that lose their numbers must not cost their group its name.
    leaves = Counter(whole.rpartition(" / ")[2] for whole in {own[-1] for own in forms.values()})
    return {
        job: next((form for form in own if uses[form] == 1 or (form == own[2] and leaves[form] == 1)), own[-1])
        for job, own in forms.items()
    }


def twin_mark(job: str) -> str:
    return f" (by {' and '.join(kinds)})" if (kinds := _PLACEHOLDER.findall(job)) else ""
