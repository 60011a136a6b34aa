"""The subcommands, a group to a module.

A module's `add_commands(subparsers)` adds its parsers, each with `set_defaults(run=function)`.
The function takes the parsed arguments and returns the exit code, or None for 0. Every module is
imported for every command, so it loads anything heavy inside that function.
"""
