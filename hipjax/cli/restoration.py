"""The `denoise` command."""

from pathlib import Path
from typing import Annotated

import typer

import hipjax as hj
from hipjax._utils.paths import OutputPaths, add_error_context, resolve_target
from hipjax.cli.files import list_jobs, load_density, run_jobs
from hipjax.cli.options import Channel, Frame, Overwrite, make_output_option


def denoise(
    sources: Annotated[list[Path], typer.Argument(help="Noisy image files or directories.")],
    output: Annotated[str, make_output_option("The file to write, or a directory/.")],
    model: Annotated[Path | None, typer.Option(help="A density of clean images. [default: fit each noisy one]")] = None,
    sigma: Annotated[float | None, typer.Option(min=0, help="The noise's deviation. [default: estimate it]")] = None,
    poisson: Annotated[
        bool, typer.Option("--poisson", help="The variance is gain x clean + sigma^2; estimate what is not given.")
    ] = False,
    gain: Annotated[float | None, typer.Option(help="Grey levels per photon. It implies --poisson.")] = None,
    offset: Annotated[float, typer.Option(help="The grey level of no photons, for --poisson.")] = 0.0,
    shifts: Annotated[
        int | None, typer.Option(min=1, help="The number of shifts to average over. [default: 32, or 1 for a network]")
    ] = None,
    channel: Channel = None,
    frame: Frame = None,
    overwrite: Overwrite = False,
) -> None:
    """Remove white Gaussian or Poisson-Gaussian noise from grey or colour images.

    A result has its input's pixel type, and no DICOM header.
    """
    from hipjax.data.arrays import get_channel_count
    from hipjax.data.directories import is_image_file
    from hipjax.data.files import check_writable, make_writable_name, round_to_dtype

    known = hj.PoissonGaussian(gain, sigma, offset) if poisson or gain is not None else None
    if offset and not known:
        raise ValueError("--offset needs --poisson or --gain")
    density = load_density(model) if model else None
    channels = density.graph.channels if density else None

    def denoise_source(source: Path, target: str, outputs: OutputPaths) -> str:
        noisy = hj.read_image(source, channel=channel, frame=frame, channels=channels)
        name = make_writable_name(source.name, noisy.dtype, get_channel_count(noisy))
        path = outputs.claim(resolve_target(source, target, name))
        with add_error_context(f"cannot denoise {source}"):
            check_writable(noisy, path.suffix.lower())  # fail before the computation
            if known:
                noise = hj.estimate_noise(noisy, density, known)
            else:
                noise = hj.PoissonGaussian(0.0, hj.estimate_sigma(noisy, density) if sigma is None else sigma)
            clean = hj.denoise(density, noisy, noise=noise, shifts=shifts)
        hj.write_image(path, round_to_dtype(clean, noisy.dtype), [source])
        return f"{path}: sigma {noise.sigma:.4g}" + f", gain {noise.gain:.4g}, offset {noise.offset:.4g}" * bool(known)

    run_jobs(denoise_source, list_jobs(sources, output, is_image_file, "an image"), model, overwrite)
