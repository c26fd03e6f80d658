"""Credentials in text from CI: what is masked, what is not, and that none reaches the cache or leaves an older one."""

import json

import pandas as pd
import pytest

from ciquery.cache import writer
from ciquery.core.secrets import without_secrets
from tests.builders import FAIL, GITHUB_CONFIG, TODAY
from tests.payloads import job, job_log, run

TOKEN = "ghp_" + "a1B2" * 9
PASSWORDS = ["hunter2", "opensesame", "Tr0ub4dor&3", "p@ss/w0rd+x="]
PLACES = """
    git clone https://bot:{}@git.example/x
    git clone https://me@corp.example:{}@git.example/x
    postgres://CORP/svc:{}@db.example:5432/app
    curl -sS -u a:{} https://x.example
    curl --user "a:{}" https://x.example
    ['curl', '-u', 'a:{}']
    docker login -u bot -p {} registry.example
    ['docker', 'login', '-p', '{}']
    Command '['deploy', '--token', '{}']' returned non-zero exit status 1.
    helm upgrade --password={} chart
    keytool -storepass {} -list
    mysql -u root -p{} app
    sshpass -p '{}' ssh host
    echo "{}" | docker login --password-stdin
    Server=db;Uid=sa;Pwd={};Database=app
    NPM_TOKEN={} is wrong
    DB_PASS="{} and more"
    mvn -Dsonar.password={} verify
    {{"client_secret": "{}"}}
    password: {}
    <password>{}</password>
    machine git.example login bot password {}
    tool -passin pass:{}
    Run cargo login {}
    SECRET_KEY_BASE={}
    requests.get(url, auth=('bot', '{}'))
    GET https://blob.example/a?sv=1&sig={}&x=1 failed
"""
SHAPES = [
    TOKEN,
    "github_pat_" + "11AB_cd" * 8,
    "AKIA" + "ABCD2345" * 2,
    "a2b7" * 13,
    "eyJhbGciOiJIUzI1.eyJzdWIiOiIx.c2ln",
    "SG." + "a" * 22 + "." + "b" * 43,
    "sk-proj-" + "aB3d" * 10,
    "someone@corp.example",
]
PARTS = {
    "https://hooks.slack.com/services/T01/B02/{}": "aB3d" * 6,
    "https://discord.com/api/webhooks/12345/{}": "aB3d" * 6,
    "https://acme.webhook.office.com/webhookb2/1-2@3-4/IncomingWebhook/{}/5": "ab3d" * 8,
    "-----BEGIN RSA PRIVATE KEY-----\\n{}\\n-----END RSA PRIVATE KEY-----": "MIIE+pAI/B" * 9,
    "-----BEGIN PRIVATE KEY----- {} -----END PRIVATE KEY-----": "MIIE+pAI/B" * 9,
    "#5 0.3 -----BEGIN PRIVATE KEY-----\n#5 0.3 Proc-Type: 4\n#5 0.3 {}\n#5 0.3 -----END": "MIIE+pAI/B" * 2,
    "Authorization: Basic {}": "OnNlY3JldA==",
    "X-Api-Key: {}": "k3y-0123456",
    "The build was canceled by {}.": "Some Person",
}
ORDINARY = f"""
    unexpected token: else
    git@host.example:a/b.git and ssh://git@host.example/a/b
    logo@2x.png
    Run actions/checkout@v4.1
    acme/ci/.github/workflows/build.yml@release.next
    {"0a" * 20}
    {"0a" * 32}
    https://registry.example/@types/node and https://host.example:8443/a/b@1.2.x
    docker://registry.example/a/b:tag@sha256:0a0a0a
    docker run -u 1000:1000 -p 8080:80 image
    docker login -u bot --password-stdin
    Run deploy --token ${{{{ secrets.TOKEN }}}} --password $PASSWORD
    PWD=/home/runner/work max_tokens=100000 eos_token=<|end|>
    client = Client(token=token, password=self.password, use_auth_token=True)
    Add the --token option
    Fix jobs cancelled by timeout
    sk-refactor-the-attention-kernels-for-speed
    keyJson.parse failed
    error: invalid password: too short
    Make sure the value of Authorization header is formed correctly
    --- PASS: TestA1 (0.00s)
    test (secret: vault1)
    Bearer authentication failed
    curl x && docker run -u 1000:1000 image
    tiktoken==0.7.0
    test_fold[pass=ConstantFolding]
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def test_credentials_are_masked_once_and_for_all():
    cases = [(place, password) for place in lines(PLACES) for password in PASSWORDS]
    cases += [*(("no luck with {}", shape) for shape in SHAPES), *PARTS.items()]
    masked = {(place, secret): without_secrets(place.format(secret)) for place, secret in cases}
    assert {text for (_, secret), text in masked.items() if secret[:4] in text or secret[-4:] in text} == set()
    assert [text for text in masked.values() if without_secrets(text) != text] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("git clone https://bot:hunter2@git.example/x", "git clone https://***@git.example/x"),
        ("Uid=sa;Pwd=hunter2;Database=app", "Uid=sa;Pwd=***;Database=app"),
        ("['--token', 'hunter2', '--force']", "['--token', '***', '--force']"),
        ("7 password='no end\n8 and 'more", "7 password='no end\n8 and 'more"),
        *((text, text) for text in lines(ORDINARY)),
    ],
)
def test_all_else_stays(text, expected):
    assert without_secrets(text) == expected


def import_leaky_run(home):
    made = run(1, TODAY, FAIL, name=f"CI {TOKEN}", display_title=f"Rotate {TOKEN}")
    step = "Run git clone https://bot:hunter2@git.example/x"
    failed = job(made, f"deploy ({TOKEN})", FAIL, [(step, 60)])
    log = home.path / f"{failed['id']}.log"
    log.write_text(job_log("FAILED t.py::test_a[Pwd=hunter2] - no", at=TODAY + 9), encoding="utf-8")
    home.cli("import", home.save([made, failed]), log)


def all_stored_text(home):
    tables = (pd.read_parquet(f"data/{table}").to_csv() for table in ("runs", "jobs", "steps"))
    return "".join([*tables, *(path.read_text() for path in home.data.glob("meta/*.json"))])


def is_clean(text):
    return "hunter2" not in text and TOKEN not in text and "https://***@git.example/x" in text


def test_no_secret_reaches_the_cache(home):
    import_leaky_run(home)
    assert is_clean(all_stored_text(home))


def test_an_older_cache_shows_no_secret_and_loses_them_with_its_next_write(home, monkeypatch):
    home.configure(GITHUB_CONFIG)
    with monkeypatch.context() as older:
        older.setattr(writer, "mask_row", lambda run: None)
        older.setattr("ciquery.logs.digest.without_secrets", str)
        import_leaky_run(home)
    header = json.loads((home.data / "format.json").read_text())
    (home.data / "format.json").write_text(json.dumps(header | {"format": 3}))
    (home.data / "meta/tags.json").write_text(json.dumps({"a": {"name": TOKEN}}))
    assert all_stored_text(home).count("hunter2") == 4
    ci = home.open()
    shown = [ci.runs(), ci.jobs(), ci.steps(), ci.sql("FROM steps"), ci.failure_causes(), ci.failing_tests()]
    assert is_clean("".join(frame.to_csv() for frame in shown) + str(ci.query.meta("tags")))
    assert list(ci.failing_tests()["test"]) == ["t.py::test_a[Pwd=***]"]
    home.load()
    assert is_clean(all_stored_text(home))
