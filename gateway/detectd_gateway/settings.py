"""The limits and access rules of the gateway, and the options of `serve` that set them."""

import functools
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import click

MEGABYTE = 2**20


@dataclass(frozen=True)
class Settings:
    max_upload_mb: int = 128
    max_megapixels: float = 120
    max_batch_images: int = 256
    max_tiles: int = 256
    max_pending: int = 1024
    upload_timeout: float = 60
    api_key: tuple[str, ...] = field(default=(), repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    cors_origin: tuple[str, ...] = ()
    access_log: bool = False

    @property
    def max_bytes(self) -> int:
        return self.max_upload_mb * MEGABYTE

    @property
    def max_pixels(self) -> int:
        return round(self.max_megapixels * 1e6)


def _limit(name: str, kind: "click.ParamType[Any]", help: str) -> Callable[[Any], Any]:
    default = getattr(Settings, name.removeprefix("--").replace("-", "_"))
    return click.option(name, type=kind, default=default, show_default=True, help=help)


_COUNT = click.IntRange(min=1)
_AMOUNT = click.FloatRange(min=0, min_open=True)
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
_OPTIONS = [
    _limit("--max-upload-mb", click.IntRange(1, 1024), "Largest request body, in MiB."),
    _limit("--max-megapixels", _AMOUNT, "Largest image."),
    _limit("--max-batch-images", _COUNT, "Most images in one batch request."),
    _limit("--max-tiles", _COUNT, "Most tiles that one image is cut into."),
    _limit("--max-pending", _COUNT, "Most images that a worker holds before it answers 503."),
    _limit("--upload-timeout", _AMOUNT, "Seconds that a caller has to send its request."),
    click.option("--api-key", multiple=True, help="Require this key. Repeat it for several."),
    click.option("--tls-cert", type=_FILE, help="Serve HTTPS and gRPC with this PEM certificate."),
    click.option("--tls-key", type=_FILE, help="The certificate's PEM private key."),
    click.option("--cors-origin", multiple=True, help="Let pages of this origin call the API."),
    click.option("--access-log", is_flag=True, help="Log every request, not only the failed ones."),
]


def _check_tls(certificate: Path | None, key: Path | None) -> None:
    """Otherwise the workers would find out, after the models have been imported and loaded."""
    if not (certificate and key):
        raise click.UsageError("--tls-cert and --tls-key go together")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise click.UsageError(
            "--tls-cert and --tls-key must be a PEM certificate and its own private key, "
            f"with no password: {error}"
        ) from None


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the gateway's options to a click command, which gets them as `settings`."""

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        settings = Settings(**{each.name: values.pop(each.name) for each in fields(Settings)})
        if settings.tls_cert or settings.tls_key:
            _check_tls(settings.tls_cert, settings.tls_key)
        if not all(settings.api_key):
            raise click.UsageError("--api-key is empty")
        command(settings=settings, **values)

    decorated: Callable[..., None] = gather
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
