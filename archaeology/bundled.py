"""The location of the data files that ship with the package."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel has the datasets, notebooks and metadata.yml inside the package. A checkout has them beside it.
BUNDLED_DIRECTORY = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "datasets").is_dir() else _PACKAGE_DIRECTORY.parent
)
