"""Deals a data set's images into labelled, unlabelled, validation and test ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...models.learners.consistency.model import UNLABELED
from ...models.learners.consistency.networks import MIN_SIDE
from ..datasets import Dataset, Part
from ..datasets.base import Rows, spread
from ..errors import DataError
from .protocol import Protocol


class Images(NamedTuple):
    pixels: NDArray[np.uint8]  # N x H x W x channels
    targets: Rows  # places in the split's classes, or UNLABELED


class Split(NamedTuple):
    classes: list[str]
    train: Images  # the labelled ones first
    validation: Images
    test: Images


def split(data: Dataset, protocol: Protocol, seed: int) -> Split:
    """Split a set. The validation images are the same for every seed, and never trained on."""
    classes = sorted({*data.train.labels, *data.test.labels})
    train, test = _images(data, data.train, classes), _images(data, data.test, classes)
    if train.pixels.shape[1:] != test.pixels.shape[1:]:
        raise DataError(f"{data.name}: the train and test images differ in size or in colour.")
    if protocol.labels + protocol.validation > len(data.train):
        raise DataError(
            f"{data.name} has {len(data.train):,} training images: too few for"
            f" {protocol.labels:,} labels and {protocol.validation:,} to validate on."
        )
    held, rest = np.split(spread(data.train.labels), [protocol.validation])
    generator = np.random.default_rng(seed)
    rest = generator.permutation(rest)
    turns = np.empty(len(rest), np.int64)  # the classes take turns to give a labelled image
    for each in range(len(classes)):
        among = train.targets[rest] == each
        turns[among] = np.arange(among.sum())
    chosen = turns.argsort(kind="stable")[: protocol.labels]
    rows = np.concatenate([rest[chosen], np.delete(rest, chosen)[: protocol.unlabeled]])

    targets = train.targets[rows]
    targets[protocol.labels :] = UNLABELED
    spoiled = generator.permutation(protocol.labels)[: round(protocol.random_labels * len(chosen))]
    targets[spoiled] = generator.integers(len(classes), size=len(spoiled))
    parts = (
        Images(train.pixels[rows], targets),
        Images(train.pixels[held], train.targets[held]),
        test,
    )
    return Split(classes, *(_resized(part, protocol.resolution) for part in parts))


def picture(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _resized(images: Images, side: int | None) -> Images:
    if side is None:
        return images
    small = [picture(each).resize((side, side), Image.Resampling.BICUBIC) for each in images.pixels]
    return images._replace(pixels=np.array(small).reshape(len(small), side, side, -1))


def _images(data: Dataset, part: Part, classes: list[str]) -> Images:
    if data.input != "image":
        raise DataError(f"This experiment is for images, and {data.name} has {data.input} input.")
    shapes = {getattr(each, "shape", None) for each in part.inputs}
    if len(shapes) > 1 or None in shapes:
        raise DataError(f"{data.name}: the images must be arrays of one size, as in an .npz file.")
    pixels = np.stack(list(part.inputs))
    if min(pixels.shape[1:3]) < MIN_SIDE:
        raise DataError(f"{data.name}: the network needs images of {MIN_SIDE} pixels or more.")
    places = {label: place for place, label in enumerate(classes)}
    targets = np.array([places[label] for label in part.labels], np.int64)
    return Images(pixels.reshape(*pixels.shape[:3], -1), targets)
