"""`python -m unspool` is the `unspool` command."""

import sys

from .cli.main import main

sys.exit(main())
