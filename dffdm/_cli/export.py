"""`dffdm export`."""

from pathlib import Path
from typing import Any

import click

from dffdm import modelfile
from dffdm._cli.options import MODEL_HELP, details_options, min_face_option, overwrite_option, threshold_option
from dffdm._utils import extras
from dffdm._utils.outputs import check_output, create_output
from dffdm.detector import DEFAULT_MODEL


@click.command()
@click.argument("names", nargs=-1, metavar="[MODEL] [OUT.onnx]")
@click.option("--model", "-m", show_default=DEFAULT_MODEL, help=MODEL_HELP)
@click.option("--out", "--output", "-o", show_default="MODEL.onnx", help="The file to write, or a directory for it.")
@threshold_option
@min_face_option()
@details_options
@click.option("--photo", is_flag=True, help="Take the defaults for photos, as `dffdm detect` does.")
@overwrite_option
def export(names: tuple[str, ...], model: str | None, out: str | None, overwrite: bool, **settings: Any) -> None:
    """Write a model as ONNX, from an image's RGB bytes to its faces, for ONNX Runtime on a phone or in a browser."""
    remaining = list(names)
    if model is None:
        only_output = len(remaining) == 1 and remaining[0].lower().endswith(".onnx")
        model = remaining.pop(0) if remaining and not only_output else DEFAULT_MODEL
    if out is None:
        out = remaining.pop(0) if remaining else "."
    if remaining:
        raise click.UsageError(f"give one model and one file to write; {remaining[0]!r} is one too many")
    source, target = modelfile.locate_model(model), Path(out)
    if target.is_dir() or out.endswith(("/", "\\")):
        target /= f"{source.stem}.onnx"
    if target.exists() and target.suffix.lower() != ".onnx":  # probably a model, given in the wrong position
        raise click.UsageError(f"{target} exists, and would be lost; give another name that ends in .onnx")
    sources = [source]
    if isinstance(settings["details"], str | Path):
        sources.append(modelfile.locate_model(settings["details"]))
    check_output(target, overwrite=overwrite, sources=sources)
    content = extras.import_optional("dffdm.export", "onnx").export(model, **settings)
    with create_output(target, overwrite=overwrite, sources=sources) as temporary_path:
        temporary_path.write_bytes(content)
    click.echo(f"Wrote {target} ({len(content) / 1e6:.1f} MB)")
