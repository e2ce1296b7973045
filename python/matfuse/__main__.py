"""`python -m matfuse` is the `matfuse` command."""

import sys

from matfuse._cli import main

if __name__ == "__main__":
    sys.exit(main())
