"""The example systemd units."""

import shutil
import subprocess
from pathlib import Path

from tests.helpers.requirements import skip_or_fail

UNIT_DIRECTORY = Path(__file__).parents[2] / "calib/systemd"


def test_units_are_valid_and_live_service_starts_at_boot_and_restarts():
    if not shutil.which("systemd-analyze"):
        skip_or_fail("needs systemd-analyze")
    process = subprocess.run(["systemd-analyze", "verify", *UNIT_DIRECTORY.iterdir()], capture_output=True, text=True)
    assert (process.returncode, "pigbridge-" in process.stderr) == (0, False)
    lines = (UNIT_DIRECTORY / "pigbridge-live.service").read_text().splitlines()
    assert {"WantedBy=multi-user.target", "Restart=always", "RestartSec=30", "StartLimitIntervalSec=0"} < set(lines)
