"""The command-line interface, with one thin module for each command.

`--help` imports every command's module, so each imports pydantic, Arrow and the job lazily.
"""
