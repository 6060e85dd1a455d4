"""The `[notify]` section of a pen file or a farm file. Its URLs contain credentials, and are never stored or shown."""

from datetime import time
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, SecretStr, field_validator, model_validator


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _normalize_time(value: Any) -> Any:
    """Accept an integer hour, and a time without a leading zero such as "6:30"."""
    return time(value % 24) if type(value) is int else value.zfill(5) if isinstance(value, str) else value


TimeOfDay = Annotated[time, BeforeValidator(_normalize_time)]


class NotificationConfig(BaseModel):
    """Where and when to send alerts and summaries. A URL or a list of URLs is accepted in place of the section."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    urls: Annotated[list[SecretStr], BeforeValidator(_wrap_string_in_list)] = []
    """Apprise URLs of the recipients."""
    quiet_hours: tuple[TimeOfDay, TimeOfDay] | None = None
    """Start and end of the period in which only motionless-pig alerts are sent. Other messages are deferred."""
    summary_at: TimeOfDay = time(6)
    """When a live job sends its daily summary. A job on recordings sends it on completion."""
    heartbeat: SecretStr | None = None
    """HTTP or HTTPS URL of a service that monitors whether the job is running."""

    def is_quiet(self, time_of_day: time) -> bool:
        """Check whether a time is within the quiet hours, which may span midnight.

        Args:
            time_of_day: Local time, without a time zone.

        Returns:
            True from the start (inclusive) to the end (exclusive). False if there are no quiet hours.
        """
        if not self.quiet_hours:
            return False
        start, end = self.quiet_hours
        return start <= time_of_day < end if start <= end else not end <= time_of_day < start

    @model_validator(mode="before")
    @classmethod
    def _expand_url_shorthand(cls, value: Any) -> Any:
        return {"urls": value} if isinstance(value, str | list) else value

    @field_validator("quiet_hours", mode="before")
    @classmethod
    def _split_time_range(cls, value: Any) -> Any:
        return [part.strip() for part in value.split("-")] if isinstance(value, str) else value

    @field_validator("urls")
    @classmethod
    def _validate_urls(cls, urls: list[SecretStr]) -> list[SecretStr]:
        from pigbridge.pen.apprise_client import create_service

        for url_number, url in enumerate(urls, 1):
            if create_service(url) is None:
                raise ValueError(f"address {url_number} is not one that apprise knows. A webhook begins with json://.")
        return urls

    @field_validator("heartbeat")
    @classmethod
    def _validate_heartbeat_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().lower().startswith(("http://", "https://")):
            raise ValueError("it must begin with http:// or https://.")
        return url
