"""A week of runs whose every name came from a stranger's pull request."""

from tests.payloads import HOUR, MONDAY, azure_job, build, job, job_log, run, timeline

NAMES = [
    "<script>alert(1)</script><img src=x onerror=alert(2)>",
    "a | b @someone #12 [x](https://y.example) `c` *d*",
    r"$x$ $\frac$ {{ 7*7 }} {% raw %}",
    "=cmd() \x1b[31mred\x1b[0m\n# heading",
    "构建 テスト 🚀",
    "W" * 300,
]


def load(home):
    home.configure('[projects.widget]\ngithub = "acme/widget"\nrelease_branches = "*"')
    runs, builds = [], []
    for index, name in enumerate(NAMES * 2):
        made = run(index + 1, MONDAY + index * HOUR, "failure", name=name, branch=name, html_url="javascript:alert(3)")
        runs.append(
            (
                made,
                job(
                    made,
                    name,
                    "failure",
                    [("Fine", 40), (name, 60)],
                    labels=[name],
                    html_url='https://x.example/a b)"><i>',
                ),
            )
        )
        made = run(index + 50, MONDAY + index * HOUR, name=name, event="pull_request")
        runs.append((made, job(made, name, steps=[(name, 60)])))
        builds += [
            build(index, result="failed", reason="manual"),
            timeline(index, azure_job("j", name, "failed", error=name)),
        ]
    home.load(*builds)
    home.load_runs(*runs)
    for (_, failed), name in zip(runs[::2], NAMES, strict=False):
        text = job_log(f"FAILED a.py::test[{name.splitlines()[0]}] - no")
        (home.path / f"{failed['id']}.log").write_text(text, encoding="utf-8")
    home.cli("import", *home.path.glob("*.log"))
    return home.open()
