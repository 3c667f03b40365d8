"""`python -m dtrain_launch` is the command `dtrain-launch`."""

import sys

from dtrain_launch.cli import main

sys.exit(main())
