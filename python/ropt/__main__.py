"""`python -m ropt` is the `ropt` command."""

from ._commands import ropt

raise SystemExit(ropt())
