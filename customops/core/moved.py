"""Module paths of earlier releases, which their pickles name."""

import importlib
import sys

__all__: list[str] = []


def keep_paths(package: str, folders: dict[str, str]) -> None:
    """Let `package.name` stand for `package.folder.name`, for each of a folder's `names`."""
    for folder, names in folders.items():
        for name in names.split():
            sys.modules[f"{package}.{name}"] = importlib.import_module(f"{package}.{folder}.{name}")
