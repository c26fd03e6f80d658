"""Repositories and Azure projects, as people write them."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from ciquery.core.errors import UsageError


@dataclass(frozen=True)
class Source:
    provider: str
    name: str
    """The name as owner/repo on GitHub, or as organisation/project on Azure."""
    url: str | None = None

    @property
    def key(self) -> str:
        return f"{self.provider}:{self.name.lower()}"


def github_source(text: str) -> Source:
    """Reads owner/repo, or a URL of the repository or of any page in it."""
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
    """Reads the URL of an Azure project, or of any page in it."""
    problem = UsageError("an Azure project is a URL such as https://dev.azure.com/organisation/project, with no login.")
    try:
        url = urlsplit(text)
        host = url.hostname or ""
        _ = url.port  # Reading it raises ValueError if the port is not valid.
    except ValueError:
        raise problem from None
    folders = [part for part in url.path.split("/_")[0].split("/") if part]
    names = [host.split(".")[0], *folders[-1:]] if host.endswith(".visualstudio.com") else folders[-2:]
    if url.scheme not in ("http", "https") or not host or url.username or len(names) < 2:
        raise problem
    return Source("azure", unquote("/".join(names)), f"{url.scheme}://{url.netloc}/{'/'.join(folders)}")
