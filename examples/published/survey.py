"""What the scripts in this folder share: checking each call, and printing what was found."""

import argparse
import re

import customops as co


def survey(description, calls, **options):
    """`calls(dtype)` gives, by name, each function and its arguments."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pattern", nargs="?", default="", help="check only the names that match")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--notes", action="store_true")
    arguments = parser.parse_args()
    for name, call in calls(arguments.dtype).items():
        if re.search(arguments.pattern, name):
            report = co.check(*call, **options)
            print(f"{name}: {report.status} in {report.seconds:.1f} s", flush=True)
            has_notes = arguments.notes or report.status == "inconclusive"
            for line in [*report.findings, *report.notes * has_notes]:
                print("   ", str(line).splitlines()[0], flush=True)
