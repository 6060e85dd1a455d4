"""Output directories as earlier releases wrote them: store format 1 from 0.1.0, and format 2 from 0.2.0."""

import zipfile
from pathlib import Path

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"


def extract_archive(name, directory):
    """Extract `tests/formats/format-NAME.zip`, and return `directory`.

    "2-edited" is the directory of a `PenHarness`. It has an archived day, edits made in the browser, delivered alerts,
    an ICAR export, and a run that was killed in its second minute. `resumed/` has 0.2.0's tables after that run.
    """
    with zipfile.ZipFile(FORMATS_DIRECTORY / f"format-{name}.zip") as archive:
        archive.extractall(directory)
    return directory
