"""Module paths of earlier releases, which their pickles name."""

import importlib
import sys


def keep_paths(package: str, folders: dict[str, str]) -> None:
    """Let `package.name` stand for `package.folder.name`, for each of a folder's `names`.

    A module that was also renamed is listed as `old=new`.
    """
    for folder, names in folders.items():
        for old, _, new in (name.partition("=") for name in names.split()):
            module = importlib.import_module(f"{package}.{folder}.{new or old}")
            sys.modules[f"{package}.{old}"] = module
