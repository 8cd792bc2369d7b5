"""Encodes a data set once, with the daemon's encoder, and keeps the result on disk."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ..daemon.cli.output import progress_bar
from ..daemon.encoders import build_encoder
from ..daemon.inputs import IMAGE_KINDS, InputReader
from ..daemon.logs import printable
from ..daemon.settings import EncoderSettings, Settings
from ..models.device import choose_device, set_threads
from ..models.encoders.base import Encoder
from .datasets import Dataset, Part
from .errors import BenchError, DataError
from .storage import cache_folder, fingerprint, replacing

_CHUNK = 256
_READERS = {"text": ("text",), "image": IMAGE_KINDS}  # the first is the default


def prepare(settings: Settings) -> torch.device:
    """Set PyTorch up as the engine would."""
    set_threads(settings.threads)
    return choose_device(settings.device).torch


def encode(data: Dataset, settings: Settings) -> tuple[Dataset, dict[str, Any]]:
    """The set with its vectors, and the description of the encoder that made them."""
    fitting = _fitting(data, settings.encoder)
    encoder = build_encoder(fitting, prepare(settings))
    reader = InputReader(fitting, settings.limits)
    train, test = (
        replace(part, vectors=_vectors(part, data.name, encoder, reader))
        for part in (data.train, data.test)
    )
    return replace(data, train=train, test=test), encoder.description


def _fitting(data: Dataset, encoder: EncoderSettings) -> EncoderSettings:
    if data.input == "vector":
        sizes = {len(vector) for part in (data.train, data.test) for vector in part.inputs}
        if len(sizes) > 1:
            raise DataError(f"{data.name} has vectors of different sizes: {sorted(sizes)}.")
        return EncoderSettings(kind="vector", dimensions=sizes.pop())
    kinds = _READERS[data.input]
    if "kind" not in encoder.model_fields_set:
        return encoder.model_copy(update={"kind": kinds[0]})
    if encoder.kind not in kinds:
        raise BenchError(
            f"{data.name} has {data.input} input, which the {encoder.kind} encoder cannot read."
            f" Set --encoder to {' or '.join(kinds)}."
        )
    return encoder


def _vectors(part: Part, name: str, encoder: Encoder, reader: InputReader) -> NDArray[np.float32]:
    if reader.field == "vector":
        return np.stack(part.inputs)
    key = fingerprint([encoder.description["identity"], encoder.precision, part.digest])
    path = cache_folder("encodings") / f"{key}.npy"
    try:
        vectors: NDArray[np.float32] = np.load(path, allow_pickle=False)
    except (OSError, EOFError, ValueError):
        vectors = np.empty((len(part), encoder.dimensions), np.float32)
        with progress_bar() as bar:
            starts = range(0, len(part), _CHUNK)
            for at in bar.track(starts, description=f"Encoding {printable(name)}"):
                values = part.inputs[at : at + _CHUNK]
                if reader.field == "image":
                    values = [reader.value_of(_as_file(value)) for value in values]
                vectors[at : at + _CHUNK] = encoder.encode(values).numpy()
        with replacing(path) as file:
            np.save(file, vectors)
    return vectors


def _as_file(image: NDArray[np.uint8] | bytes) -> bytes:
    """Pixels become a PNG, so that they take the same path as an image sent to the daemon."""
    if isinstance(image, bytes):
        return image
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG", compress_level=0)
    return file.getvalue()
