import logging

import pytest

from pigbridge.api.stderr_logging import is_verbose, log_to_stderr

logger = logging.getLogger("pigbridge.example")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("rtsp://admin:s3cret@192.0.2.10/stream", "rtsp://***"),
        ("RTSP://admin:s3cret@192.0.2.10", "RTSP://***"),
        ("https://example.org/ping/s3cret failed", "https://*** failed"),
        ("http://example.org?token=s3cret", "http://***"),
        ("slack://s3cret and tgram://1:s3cret/2", "slack://*** and tgram://***"),
        ("at rtsp://192.0.2.10:554: timeout", "at rtsp://192.0.2.10:554: timeout"),
        ("at rtsp://(camera).", "at rtsp://(camera)."),
    ],
)
def test_verbose_log_masks_urls_other_than_bare_hosts(capsys, message, expected):
    with log_to_stderr(verbose=True):
        logger.debug("%s", message)
    assert capsys.readouterr().err.endswith(f"]: {expected}\n")


def test_verbose_log_masks_urls_in_tracebacks(capsys):
    with log_to_stderr(verbose=True):
        logger.error("Failed", exc_info=OSError("rtsp://admin:s3cret@192.0.2.10/stream"))
    assert capsys.readouterr().err.endswith("OSError: rtsp://***\n")


def test_verbose_log_excludes_other_libraries(capsys):
    with log_to_stderr(verbose=True):
        logging.getLogger("apprise").debug("Payload")
    assert capsys.readouterr().err == ""


def test_default_log_prints_only_warning_messages(capsys, caplog):
    caplog.set_level(logging.DEBUG, "pigbridge")
    with log_to_stderr(verbose=False):
        assert not is_verbose()
        logger.info("Connected")
        logger.warning("Lost the stream")
    assert capsys.readouterr() == ("", "Lost the stream\n")


def test_logger_configuration_is_restored_on_exit():
    package_logger = logging.getLogger("pigbridge")
    expected = list(package_logger.handlers), package_logger.level
    with log_to_stderr(verbose=True):
        assert is_verbose()
    assert not is_verbose()
    assert (package_logger.handlers, package_logger.level) == expected
