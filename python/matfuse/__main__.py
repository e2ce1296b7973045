"""`python -m matfuse` is the `matfuse` command."""

import sys

from matfuse.cli import main

if __name__ == "__main__":
    sys.exit(main())
