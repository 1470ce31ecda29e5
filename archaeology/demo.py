"""The model-written demo corpus, and the notebooks that use it."""

import shutil
from pathlib import Path

from archaeology.bundled import BUNDLED_DIRECTORY
from archaeology.errors import StoreError
from archaeology.index import ArchaeologyIndex

DEMO_SESSIONS = BUNDLED_DIRECTORY / "datasets" / "demo"
DEMO_LABELS = BUNDLED_DIRECTORY / "datasets" / "demo-labels.jsonl"


def demo_index() -> ArchaeologyIndex:
    """Return a temporary archive of the demo corpus."""
    archive = ArchaeologyIndex()
    archive.scan(DEMO_SESSIONS)
    return archive


def copy_notebooks(output_directory: Path) -> list[Path]:
    """Copy the notebooks into `output_directory` and return the copies' paths.

    Raise StoreError, and copy nothing, if that would overwrite a file with different content.
    """
    sources = sorted((BUNDLED_DIRECTORY / "notebooks").glob("*.ipynb"))
    destinations = {source: output_directory / source.name for source in sources}
    for source, destination in destinations.items():
        if destination.exists() and destination.read_bytes() != source.read_bytes():
            raise StoreError(
                f"{destination} exists and differs, so nothing was copied. Choose another directory."
            )
    output_directory.mkdir(parents=True, exist_ok=True)
    for source, destination in destinations.items():
        shutil.copyfile(source, destination)
    return list(destinations.values())
