"""The error for anything that the user can put right."""

import click


class ModelError(click.ClickException):
    """A source, an option or the repository is unusable. Commands print it as one line."""
