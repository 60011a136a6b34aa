"""The subcommands.

Each public module has an `add_commands(subparsers)`, which calls `_common.add_command`. Every
module is imported for every command, so it loads anything heavy only when its command runs.
"""
