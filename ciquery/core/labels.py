"""Short names for people. Two names never become one."""

import re
from collections import Counter
from collections.abc import Iterable

from ciquery.core.text import one_line, shorten

_WORD = re.compile(r"[^ /_:-]+[ /_:-]*|[ /_:-]+")
_CUTS = ((r"\b([\da-f]{7})[\da-f]{33}\b", r"\1"), (r"(\([^,()]+),[^()]+\)", r"\1)"), (r"^.* / (.{16,})", r"… / \1"))
"""Patterns with their replacements, which drop a sha's end, a matrix's later values and a job's callers."""
_PLACEHOLDER = re.compile(r"[ ,@=_-]*<(sha|version|date|id|n)>")
_ARGUMENTS = re.compile(r" ?[(\[]\s*([^,()\[\]]*)[^()\[\]]*[)\]]")


def _elided(words: list[str], uses: Counter[str], width: int) -> str:
    """Joins the words, with "…" for as many as must go. The commonest go first, and the first word stays."""
    kept = list(words)
    middle = len(words) / 2
    for place in sorted(range(1, len(words)), key=lambda place: (-uses[words[place]], abs(place - middle))):
        if len(re.sub("…+", "…", "".join(kept))) <= width:
            break
        kept[place] = "…"
    return re.sub(r"[ …]*…", "…", "".join(kept))


def numbered(labels: list[str]) -> list[str]:
    """Adds [1], [2] and so on to the labels that are alike."""
    uses = Counter(labels)
    return [
        label + (f" [{labels[: place + 1].count(label)}]" if uses[label] > 1 else "")
        for place, label in enumerate(labels)
    ]


def distinct(names: Iterable[str], width: int) -> dict[str, str]:
    """A different label for each name, of about `width` characters at most.

    What tells least is dropped first: a sha's end, a matrix's values, a caller, and then common words.
    """
    cut = {name: one_line(name)[:500] for name in names}
    for pattern, replacement in _CUTS:
        tried = {name: re.sub(pattern, replacement, text) if len(text) > width else text for name, text in cut.items()}
        alike = Counter(tried.values())
        cut |= {name: text for name, text in tried.items() if alike[text] == 1}
    words = {name: _WORD.findall(text) for name, text in cut.items()}
    uses = Counter(word for name_words in words.values() for word in set(name_words))
    labels = []
    for name, name_words in words.items():
        label = _elided(name_words, uses, width)
        labels.append(label if min(width / 2, len(cut[name])) <= len(label) <= width else shorten(name, width))
    return dict(zip(words, numbered(labels), strict=True))


def _forms(job: str) -> list[str]:
    """Six forms of the job's name, without what changes from run to run.

    They are its last part and then all of it, each with no arguments, with the first, and with all of them.
    """
    steady = re.sub(r" ?\(\)|(?<=\(), ?", "", _PLACEHOLDER.sub("", job)).strip() or job
    whole = " / ".join(dict.fromkeys(steady.split(" / ")))
    return [
        form.strip() or whole
        for part in (whole.rpartition(" / ")[2], whole)
        for form in (_ARGUMENTS.sub("", part), _ARGUMENTS.sub(r" (\1)", part), part)
    ]


def job_names(jobs: Iterable[str]) -> dict[str, str]:
    """What people call each of a pipeline's jobs. Twins, which differ only in what changes, get the same name."""
    forms_of = {job: _forms(job) for job in jobs}
    uses = Counter(form for forms in set(map(tuple, forms_of.values())) for form in set(forms))
    # Shards that lose their numbers must not cost their group its name.
    last_parts = Counter(whole.rpartition(" / ")[2] for whole in {forms[-1] for forms in forms_of.values()})

    def first_unique(forms: list[str]) -> str:
        last_part, whole = forms[2], forms[-1]
        unique = (form for form in forms if uses[form] == 1 or (form == last_part and last_parts[form] == 1))
        return next(unique, whole)

    return {job: first_unique(forms) for job, forms in forms_of.items()}


def twin_mark(job: str) -> str:
    """A suffix such as " (by version)", which names what changes in the job's name and so tells twins apart."""
    kinds = _PLACEHOLDER.findall(job)
    return f" (by {' and '.join(kinds)})" if kinds else ""
