"""Runs the command line as `python -m feedkit`, on the main thread."""

import sys

from feedkit.cli import main

sys.exit(main())
