"""The way from a source to a model in the repository."""

from detectd_models import sources
from detectd_models.errors import ModelError
from detectd_models.options import ImportOptions
from detectd_models.repository import Entry, Repository
from detectd_models.verification import verify


def add_source(repository: Repository, source: str, options: ImportOptions) -> Entry:
    """Import a source, unless the repository already holds it with these options."""
    try:
        name = sources.default_name(source) if options.name is None else options.name
        fingerprint = sources.fingerprint(source, options)
        current = repository.get(name)
        if current and current.fingerprint == fingerprint:
            return current
        imported = sources.load(source, options)
    except OSError as error:
        raise ModelError(f"Cannot read {source}: {error}") from error
    verify(imported)
    return repository.add(name, imported.model, imported.manifest, fingerprint)
