"""Sends a digest with Apprise. An address is a credential, so no message here holds one."""

import logging.handlers
import os
import re
from collections.abc import Iterator

from ciquery.core.errors import CiqueryError, UsageError
from ciquery.report.digest import Digest

VARIABLE = "CIQUERY_SEND_TO"


def _addresses() -> list[str]:
    """The addresses in the environment. A comma only parts two before a scheme, as a mail may list recipients."""
    addresses = [one for one in re.split(r"[\s,]+(?=\w+://)|\s+", os.environ.get(VARIABLE, "").strip(", \n")) if one]
    if not addresses:
        raise UsageError(f"{VARIABLE} is not set. It takes webhook or mail addresses; --dry-run needs none.")
    return addresses


def deliver(digest: Digest) -> Iterator[tuple[str, bool]]:
    """For each address, what to tell the user and whether it got the digest."""
    if digest.is_simulated:
        raise CiqueryError("This report is of the simulated sample, so it is not sent. --dry-run shows its digest.")
    addresses = _addresses()
    try:
        import apprise
        from apprise.plugins.email import NotifyEmail
        from apprise.plugins.workflows import NotifyWorkflows
    except ImportError:
        raise CiqueryError('Sending needs Apprise. Install it with: pip install "ciquery[send]"') from None
    # Its warnings may quote the address, so only a status is taken from them.
    logger, warnings = logging.getLogger("apprise"), logging.handlers.BufferingHandler(1000)
    logger.handlers, logger.propagate = [warnings], False
    # A redirect would hand the address's secret to another host.
    asset = apprise.AppriseAsset(app_id="ciquery", http_redirects=False, image_url_mask="", image_url_logo="")
    for number, address in enumerate(addresses, 1):
        if not (service := apprise.Apprise.instantiate(address, asset=asset)):
            yield f"Address {number} of {VARIABLE} is of no service that Apprise knows, or lacks a part.", False
            continue
        is_mail = isinstance(service, NotifyEmail)
        if isinstance(service, NotifyWorkflows):
            # Teams takes 20 kB, but Apprise would cut it at 1,000 characters.
            service.body_maxlen = len(digest.body) + 1
        page = str(digest.page.absolute()) if is_mail and digest.page.is_file() else None
        warnings.flush()
        has_arrived = apprise.Apprise(service, asset=asset).notify(
            digest.body, digest.title, body_format=apprise.NotifyFormat.TEXT, attach=page
        )
        named = f"{service.service_name} (address {number})"
        statuses = re.findall(r"error=(\d{3})\b", " ".join(record.getMessage() for record in warnings.buffer))
        if has_arrived:
            yield f"Sent to {named}.", True
        elif statuses:
            yield f"{named} refused it, with status {statuses[0]}.", False
        else:
            yield f"{named} could not be reached{', or refused at least one recipient' if is_mail else ''}.", False
