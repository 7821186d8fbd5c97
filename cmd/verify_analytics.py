#!/usr/bin/env python3
"""Show the stored communities and bridges, and check them. Read-only; the same as `verify`."""

import sys

from athena_analytics.interfaces.cli.main import main

if __name__ == "__main__":
    main(["verify", *sys.argv[1:]])
