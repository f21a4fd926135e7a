"""``python -m ttz``."""

import sys

from ttz.cli import main

if __name__ == "__main__":
    sys.exit(main())
