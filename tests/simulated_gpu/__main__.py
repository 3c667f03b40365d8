"""`python -m simulated_gpu ARGUMENTS` is `dtrain ARGUMENTS` on a machine with two simulated GPUs."""

import sys

from dtrain.cli import main
from simulated_gpu import Machine

Machine().install()
sys.exit(main(sys.argv[1:]))
