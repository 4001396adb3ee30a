"""`detectd migrate`."""

from pathlib import Path

import click
import onnx
from google.protobuf.message import DecodeError

from detectd_models.errors import ModelError
from detectd_models.migration import foreign, rewrite
from detectd_runtime.files import replace

ENGINE = "is a built TensorRT engine; migrate the .onnx file that it was built from"
NOT_GRAPHS = {
    ".engine": ENGINE,
    ".plan": ENGINE,
    ".trt": ENGINE,
    ".uff": "is a UFF file; convert the TensorFlow .pb file that it came from to an .onnx file",
    ".etlt": "is an encrypted TAO export; export its .tlt or .hdf5 checkpoint as an .onnx file",
}


@click.command()
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def migrate(source: Path, output: Path) -> None:
    """Rewrite the NVIDIA plugin nodes of the ONNX file SOURCE to detectd's, as OUTPUT."""
    if reason := NOT_GRAPHS.get(source.suffix.lower()):
        raise ModelError(f"{source} {reason}")
    if output.exists() and output.samefile(source):
        raise ModelError(f"{output} is the source; name another file for the result")
    try:
        model = onnx.load(source, "protobuf")
        replaced = rewrite(model)
        output.parent.mkdir(parents=True, exist_ok=True)
        replace(output, model.SerializeToString())
    except DecodeError as error:
        raise ModelError(f"{source} is not an ONNX file, or is cut short") from error
    except (OSError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(str(error)) from error
    nodes = ", ".join(f"{count} {name}" for name, count in replaced.items())
    click.echo(f"Replaced {nodes}; wrote {output}")
    if left := foreign(model):
        click.echo(f"Still needs other plugins: {', '.join(left)}", err=True)
