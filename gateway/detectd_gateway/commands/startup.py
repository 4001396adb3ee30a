"""The options and first steps that `serve` and `triton` have in common."""

from collections.abc import Sequence
from pathlib import Path

import click

from detectd_models.options import ImportOptions
from detectd_runtime import device

host_option = click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on."
)
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="Where the models run.",
)

PORT = click.IntRange(0, 65535)


def choose_device(requested: str) -> device.Choice:
    try:
        choice = device.choose(requested)
    except device.DeviceError as error:
        raise click.ClickException(f"Cannot use the GPU: {error}") from None
    if requested == "auto":
        click.echo(f"Using the {choice.device.upper()}: {choice.reason}", err=True)
    return choice


def add_sources(path: Path, sources: Sequence[str], options: ImportOptions) -> list[str]:
    """Import the sources, or the default model into an empty repository. Return their names."""
    from detectd_models.adding import add_source
    from detectd_models.repository import Repository
    from detectd_models.sources import DEFAULT, default_name

    repository = Repository(path)
    if not sources and not repository.models():
        sources = [DEFAULT]
    if not sources and (given := options.given()):
        flag = min(given).replace("_", "-")
        raise click.UsageError(f"--{flag} applies to a SOURCE, and none was given")
    names = [options.name or default_name(source) for source in sources]
    if len(set(names)) < len(names):
        raise click.UsageError(
            f"Several sources would be named {max(names, key=names.count)}; "
            "import each with `detectd add SOURCE --name NAME`"
        )
    return [add_source(repository, source, options).name for source in sources]
