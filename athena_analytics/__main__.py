"""The entry point of `python -m athena_analytics`."""

from athena_analytics.interfaces.cli.main import main

main()
