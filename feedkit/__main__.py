import sys

from feedkit.cli import main

sys.exit(main())
