"""Short names."""

from hypothesis import given
from hypothesis import strategies as st

from ciquery.core.labels import distinct, job_names


def test_the_words_that_tell_long_names_apart_are_kept():
    names = [f"Integration tests of the {part} service with all optional features enabled" for part in ("disk", "mail")]
    labels = distinct(names, 30)
    assert "disk" in labels[names[0]] and "mail" in labels[names[1]]
    assert max(map(len, labels.values())) <= 30


@given(
    st.sets(
        st.lists(st.sampled_from(["build ", "a", "/ ", "(x, ", "y) ", "-" * 9, "\n"]), max_size=30).map("".join),
        max_size=8,
    )
)
def test_two_names_never_become_one(names):
    labels = distinct(names, 20)
    assert len(set(labels.values())) == len(names)
    assert all(len(label) <= 24 for label in labels.values())


def test_a_job_goes_by_the_shortest_name_that_is_its_own():
    expected = {
        "e2e (<sha>) / gpu": "gpu",
        "e2e (<version>) / gpu": "gpu",
        "e2e (<sha>) / gpu (0)": "gpu (0)",
        "e2e (<sha>) / gpu (1)": "gpu (1)",
        "image (arm, Dockerfile.arm) / push": "image (arm) / push",
        "image (x64, Dockerfile.x64) / push": "image (x64) / push",
        "lint (3.12, strict)": "lint",
    }
    assert job_names(expected) == expected


def test_a_list_in_a_jobs_name_is_dropped_like_a_matrixs_values():
    name = '[\n  "small",\n  "large"\n] accuracy test'
    assert job_names([name, "lint"])[name] == "accuracy test"
    assert job_names([name, "[tiny] accuracy test"])[name] == '("small") accuracy test'
