"""Which branch is the trunk, where the config does not say?"""

from ciquery.core.config import USUAL_TRUNKS, Project
from ciquery.inference.guess import Guess, setting


def guessed_trunk(project: Project, has_usual_trunk: bool, default_branch: str | None) -> str | None:
    """The default branch, if it must stand in as the trunk.

    `has_usual_trunk` says whether main or master has had a push.
    """
    needs_guess = project.trunk == USUAL_TRUNKS and not has_usual_trunk
    return default_branch if needs_guess and default_branch not in USUAL_TRUNKS else None


def explained(trunk: str) -> Guess:
    reason = (
        "Neither main nor master has had a push, and this is the repository's default branch. "
        f"`ciquery check` judges it only if you name it, or if you confirm it with `{setting('trunk', [trunk])}`."
    )
    return Guess("trunk", trunk, "is the trunk", reason, key="trunk", value=["main"], runs=0)
