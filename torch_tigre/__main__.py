"""`python -m torch_tigre` is the `torch-tigre` command."""

import sys

from .cli import main

sys.exit(main())
