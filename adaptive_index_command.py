"""Starts the `adaptive-index` command. It lies outside the package, to report in one line if that cannot be loaded."""

import sys


def main() -> int:
    try:
        from adaptive_index.cli import console_main
    except ImportError as error:
        print(f"adaptive-index: {error}", file=sys.stderr)
        return 1
    return console_main()
