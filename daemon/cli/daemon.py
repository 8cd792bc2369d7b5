"""Commands that run the engine in this process."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import EverlearnError
from ..files import Columns
from ..logs import configure_logs
from . import options
from .options import model_flags, settings_from
from .output import progress_bar, say

log = logging.getLogger(__name__)


def serve(
    config: options.Config = None,
    state_dir: options.StateDir = None,
    host: Annotated[str | None, Option(help="The address to listen on.")] = None,
    port: Annotated[int | None, Option(help="The port to listen on.")] = None,
    kafka: Annotated[str | None, Option(help="Bootstrap servers, as HOST:PORT,...")] = None,
    encoder: options.Encoder = None,
    model: options.Model = None,
    dimensions: options.Dimensions = None,
    learner: options.Learner = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")] = None,
    pairs: options.Set = None,
) -> None:
    """Run the daemon: on HTTP, and on Kafka when a broker is set."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the daemon takes over
    configure_logs()
    flags = {"state_dir": state_dir, "device": device, "http.host": host, "http.port": port}
    flags |= {"kafka.bootstrap_servers": kafka, **model_flags(encoder, model, dimensions, learner)}
    try:
        settings = settings_from(config, pairs, flags)
        configure_logs(settings.log.level, settings.log.format)
        from ..serve import serve as run

        run(settings)
    except EverlearnError as error:
        log.error("%s", error)
        raise typer.Exit(1) from error


def demo(
    file: Annotated[
        Path | None, Argument(help="Your labelled file or image folder, in place of the sample.")
    ] = None,
    limit: Annotated[int, Option(min=10, help="Sample this many from a larger file.")] = 4000,
    model: options.Model = None,
    text_column: options.Column = None,
    label_column: options.Column = None,
    vector_column: options.Column = None,
) -> None:
    """Watch it learn one label after another, beside a classifier that forgets."""
    from ..demo.data import load

    columns = Columns(text=text_column, label=label_column, vector=vector_column)
    data = load(file, columns, limit, model)

    from ..demo.show import show

    show(data)


def rebuild(
    target: Annotated[Path, Argument(help="A new folder for the result.")],
    config: options.Config = None,
    state_dir: options.StateDir = None,
    encoder: options.Encoder = None,
    model: options.Model = None,
    dimensions: options.Dimensions = None,
    learner: options.Learner = None,
    pairs: options.Set = None,
) -> None:
    """Learn a stopped daemon's examples afresh, with the encoder and learner that are set."""
    flags = {"state_dir": state_dir, **model_flags(encoder, model, dimensions, learner)}
    settings = settings_from(config, pairs, flags)

    from ..rebuild import rebuild as run

    with progress_bar() as bar:
        task = bar.add_task("Rebuilding", total=None)
        count = run(settings, target, lambda done, n: bar.update(task, completed=done, total=n))
    say(f"Rebuilt {count:,} examples in {target}. Serve that folder with the same settings.")
