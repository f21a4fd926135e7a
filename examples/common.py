"""What the examples share: their command line, and how they save a figure."""

import argparse
from pathlib import Path


def parser_for(description, figure):
    """A parser with ``--quick`` and ``--figure``."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a small run, in seconds")
    parser.add_argument("--figure", type=Path, default=Path(figure), help=f"where the picture goes (default {figure})")
    return parser


def save(figure, path):
    figure.savefig(path, dpi=80)
    print(f"\nwrote {path}")


def print_table(header, rows):
    """A Markdown table."""
    print()
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, cells))} |")
