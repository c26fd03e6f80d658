"""Hides what looks like a credential or a person. This is best effort: a secret of no known shape stays.

A credential is known by its own shape, such as a vendor's prefix, or by its place, such as after `--password`.
The lines of a text stay its lines, and masking a text twice changes nothing more.
"""

import functools
import importlib
import re
from typing import Any, NamedTuple

from ciquery.core.text import linear_regex, pattern_set

HIDDEN = "***"
_DETECTORS = """aws.AWSKeyDetector discord.DiscordBotTokenDetector jwt.JwtTokenDetector mailchimp.MailchimpDetector
    sendgrid.SendGridDetector slack.SlackDetector square_oauth.SquareOAuthDetector stripe.StripeDetector
    twilio.TwilioKeyDetector"""
"""The detectors used from detect-secrets. Its others go by entropy or length, and would take shas for secrets."""
_OTHER_SHAPES = (
    r"(?:gh[pousr]_|github_pat_|glpat-|glrt-|xox[a-z]-|xapp-\d|pypi-Ag|dckr_pat_|hvs\.|ya29\.)[\w-]{12,}",
    r"\b(?:(?:npm|hf)_[A-Za-z0-9]{30,}|AIza[\w-]{30,}|AKCp[A-Za-z0-9]{40,}|[rs]k_test_\w{20,})",
    r"\bsk-(?:[a-z\d]+-){0,2}[\w-]*[A-Z][\w-]{20,}|\bsk-[a-z\d]{32,}",
    r"\b(?:[a-z2-7]{52}|[A-Za-z0-9]{70,}AZDO[A-Za-z0-9]*)\b",  # Azure DevOps.
    r"^ *[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?$",  # A line in the middle of a private key.
    r"BEGIN [A-Z\d ]*PRIVATE KEY(?: BLOCK)?-----(?P<secret>(?:[^-]|-[^-])*[A-Za-z\d+/]{16}(?:[^-]|-[^-])*)",
    r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks|\.office\.com/webhook\w*)/(?P<secret>[\w@/.-]{12,})",
    r"api\.telegram\.org/bot(?P<secret>\d+:[\w-]+)",
)

_PASSWORD = r"(?:(?i:passw(?:or)?d|passphrase|(?:\b|_)pwd|storepass|keypass)|_PASS|_pass)"
_TOKEN = (
    r"(?i:token|secret|(?:api|access|account|private|secret|license|signing|encryption)[_-]?key(?:_base)?"
    r"|credentials?|(?:\b|_)pat|_auth|sonar\.login|-art-api)"
)
_KEY = rf"(?P<key>\w*(?:{_PASSWORD}|{_TOKEN}))"
_WORD = r"""[^\s'";]{2,}[^\s'";,)\]}]"""
_VALUE = rf"""(?:"(?P<secret>[^"\s,;)][^"]{{2,}})"|'(?P<secret>[^'\s,;)][^']{{2,}})'|\\?['"]?(?P<secret>{_WORD}))"""
_NEXT_ARGUMENT = r"""(?: +|['"], *)"""
"""Between a flag and its value, in a shell or in a list that Python prints."""
_PLACES = (
    # A login that holds a slash differs from a path by its colon, which no port follows.
    r"://(?P<secret>(?:[\w-]+/[\w.-]+|[^\s/:]{2,}):\d*[^\s\d/'\"][^\s'\"]*?[^\s/'\"])@\w[\w-]*[.:]\w",
    r":\\?/\\?/(?P<secret>[^\s/'\"]+)@",
    r"\b\w+:(?P<secret>[^\s:]+)@tcp\(|jdbc:oracle:\w+:\w+/(?P<secret>[^\s@]+)@",
    r"(?i)\?(?P<secret>(?:\S*[&;])?[\w-]*(?:sig|signature|token|jwt|key|credential|auth|password|secret)=[^\s'\"<>)]*)",
    r"(?i)\bauthorization['\"]?[:=] *['\"]?(?:(?:basic|bearer|token|digest|negotiate) )?(?P<secret>[^\s'\"]{8,})",
    r"\b[Bb]earer (?P<secret>[\w.~+/=-]{4,}[\dA-Z][\w.~+/=-]{4,})",
    r"(?i)\bcookie: (?P<secret>[\w.-]+=[^'\"]+)",
    rf"{_KEY}={_VALUE}",
    rf"""{_KEY}\\?['"]? *(?::|=>?) *\\?['"](?P<secret>[^'"\s]{{5,}}[^'"\s\\])\\?['"]""",
    # After a colon it may be prose, such as a parser's "unexpected token: else", so the value must look like no word.
    rf"{_KEY}['\"]?(?::| =) *(?P<secret>[\w+=-]{{16,}}[\w+/.=-]*|[\w+@!#%=-]{{6,}}\d[^\s'\",;)\]]*)",
    rf"(?P<key>\w*{_PASSWORD}): +(?P<secret>{_WORD})$",
    rf"(?i)<{_KEY}>(?P<secret>[^<]{{4,}})</",
    rf"""(?:^|[\s'"])--?[a-z-]*(?:{_PASSWORD}|{_TOKEN}|-pass){_NEXT_ARGUMENT}{_VALUE}""",
    rf"(?:_authToken|_secret_access_key|\blogin \S+ password) +{_VALUE}",
    rf"""\bcurl\b[^|;&]*?[\s'"](?:-[a-zA-Z]*u|--user|--proxy-user)(?:=|{_NEXT_ARGUMENT})?['"]?[^\s:'"]*:(?P<secret>[^\s'"]+)""",
    rf"""\b(?:login|sshpass|twine)\b[^|;&]*?[\s'"]-p(?:=|{_NEXT_ARGUMENT}){_VALUE}""",
    rf"\b(?:mysql\w*|mariadb|sshpass)\b[^|;&]*? -p(?P<secret>{_WORD})",
    rf"\b(?:redis-cli\b[^|;&]*? -a|nuget push\b[^|;&]*? -k|sqlcmd\b[^|;&]*? -P|signtool\b[^|;&]*? /p) {_VALUE}",
    rf"(?:\bPASS=|::add-mask::|-pass(?:in|out)? pass:|\b(?:cargo|vault) login |ConvertTo-SecureString ){_VALUE}",
    rf"""(?:"auth": *|\bauth=\(['"][^'"]*['"], *){_VALUE}""",
    rf"(?:unlock-keychain -p | -U \w+%|^ *(?:-u|--user) [a-z][\w.-]*:){_VALUE}",
    rf"\becho (?:-n )?{_VALUE} *\|.*(?:--password-stdin|--with-token)",
)
_NO_SECRET = re.compile(
    r"""(?x) \*+ | \[secure\]? | [A-Z]+(?:_[A-Z]+)+
    | (?:=|\$[{(]|\$[A-Za-z_][\w:]*$|%\w+%|\{\{|<|--|~/|\.{0,2}/[\w.-]+(?:/|$)|[A-Z]:\\).*
    | \{\w*\}? | git | [A-Za-z_]+(?:\.[A-Za-z_]+)+(?:[(\[].*)?
    | (?i: true|false|none|null|str|string|and|for|was|not|the|must|when|with|from|flag|option|argument|parameter
         | support|required|requires|missing|invalid|incorrect|expired )[.:]?"""
)
"""What stands in a secret's place and is none: a mask, a variable, a path, a line of code or a word of a sentence."""
_KEY_BLOCK = linear_regex(r"BEGIN [A-Z\d ]*PRIVATE KEY-----(?:[^-]|-{1,4}[^-]|-{6,})*")
_KEY_LINE = linear_regex(r"(?m)[A-Za-z\d+/]{16,}={0,2}$|[A-Za-z\d+/]+={1,2}$")
_CHECKSUM = re.compile(r" *[\da-fA-F]{64}")


class _Mask(NamedTuple):
    pattern: str
    shown: str = HIDDEN


_PEOPLE = (
    _Mask(r"\bThe \w+ (?:was|has been) cancell?ed by (?P<secret>(?:[^t]|t[^h]|th[^e]).*)", "a user."),
    _Mask(r"^ *(?:Author|Committer|(?i:signed-off-by|co-authored-by)): *(?P<secret>.+)", "<person>"),
    _Mask(r"(?:^|[^\w./+-])(?:git@|(?P<secret>[\w.+-]+@[A-Za-z][\w-]*(?:\.[\w-]+)*\.[A-Za-z]{2,})\b)", "<e-mail>"),
)


def _vendors_shapes() -> list[str]:
    """The patterns of vendors' tokens. A detector's first pattern is the shape of the token itself."""
    places = (name.split(".") for name in _DETECTORS.split())
    detectors = (getattr(importlib.import_module(f"detect_secrets.plugins.{file}"), name) for file, name in places)
    return [rf"\b(?:{detector.denylist[0].pattern})" for detector in detectors]


@functools.cache
def _masks() -> tuple[list[_Mask], Any]:
    masks = [*map(_Mask, (*_OTHER_SHAPES, *_vendors_shapes(), *_PLACES)), *_PEOPLE]
    return masks, pattern_set(f"(?m){mask.pattern}" for mask in masks)


@functools.cache
def _compiled(pattern: str) -> Any:
    """Each `secret` group gets a name of its own, as RE2 demands."""
    names = (f"<secret{number}>" for number in range(pattern.count("<secret>")))
    return linear_regex("(?m)" + re.sub("<secret>", lambda _: next(names), pattern), never_nl=True)


def _replace(found: Any, shown: str) -> str:
    """The matched text with `shown` in the secret's place, or unchanged if it holds no secret after all."""
    groups = found.groupdict()
    if not groups:
        return found[0] if _CHECKSUM.fullmatch(found[0]) else shown
    name = next((name for name, value in groups.items() if value and name != "key"), None)
    if not name:
        return found[0]
    is_harmless_key = groups.get("key") in (groups[name], "PublicKeyToken")
    if is_harmless_key or (shown == HIDDEN and _NO_SECRET.fullmatch(groups[name])):
        return found[0]
    start, end = (place - found.start() for place in found.span(found.re.groupindex[name]))
    return found[0][:start] + shown + found[0][end:]


def without_secrets(text: str) -> str:
    if "PRIVATE KEY-----" in text:  # Its lines may stand behind any prefix.
        text = _KEY_BLOCK.sub(lambda block: _KEY_LINE.sub(HIDDEN, block[0]), text)
    masks, any_of = _masks()
    for mask in (masks[index] for index in sorted(any_of.Match(text) or ())):
        text = _compiled(mask.pattern).sub(functools.partial(_replace, shown=mask.shown), text)
    return text
