"""Apprise, with logging suppressed because its URLs contain credentials. Import this lazily: it takes a second."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import apprise
from pydantic import SecretStr

_URL_LOGGER_NAMES = ("apprise", "urllib3.connectionpool", "urllib3.connection")


def create_service(url: SecretStr) -> apprise.NotifyBase | None:
    """Create the Apprise service for a notification URL.

    Args:
        url: An Apprise URL, such as `mailtos://user:password@example.org`.

    Returns:
        The service, or None if Apprise does not accept the URL. Its messages link to no remote logo.
    """
    asset = apprise.AppriseAsset(
        app_id="pigbridge", app_desc="pigbridge", app_url="", image_url_mask="", image_url_logo=""
    )
    with suppress_url_logging():
        return apprise.Apprise.instantiate(url.get_secret_value(), asset=asset)


@contextmanager
def suppress_url_logging() -> Iterator[None]:
    """Drop the log records of Apprise and urllib3, which may contain URLs, inside the `with` block.

    Yields:
        None. The filters are removed on exit, since the host application may use the same libraries.
    """

    def reject_record(_: logging.LogRecord) -> bool:
        return False

    for name in _URL_LOGGER_NAMES:
        logging.getLogger(name).addFilter(reject_record)
    try:
        yield
    finally:
        for name in _URL_LOGGER_NAMES:
            logging.getLogger(name).removeFilter(reject_record)
