"""What is wrong, since when, and what it costs: the one list that the report, the notebooks and the digest show.

Each file in `kinds/` only finds its problems. `course.py` dates them and gives their state, and `listing.py` merges the
symptoms of one cause and ranks what is left. `choosing.py` picks those for the first screen, and `gains.py` says what
mending one would gain.
"""

from ciquery.problems.listing import problems, problems_of
from ciquery.problems.problem import Problem
from ciquery.problems.scope import Scope

__all__ = ["Problem", "Scope", "problems", "problems_of"]
