"""What can be measured: the daemon's learners, and peers from other projects."""

from importlib.util import find_spec

from ...daemon.settings.learner import LEARNER_KINDS
from ..errors import BenchError
from .base import Contender
from .bayes import NaiveBayes
from .offline import FineTuned, Svm
from .product import EngineLearner
from .vowpal import VowpalVectors, VowpalWords

PEERS: dict[str, Contender] = {
    peer.name: peer for peer in (VowpalWords(), VowpalVectors(), NaiveBayes(), Svm(), FineTuned())
}


def find(name: str) -> Contender:
    if name in LEARNER_KINDS:
        return EngineLearner(name)
    if name not in PEERS:
        names = ", ".join([*LEARNER_KINDS, *PEERS])
        raise BenchError(f"There is no learner {name!r}. Use {names}.")
    if not installed(peer := PEERS[name]):
        raise BenchError(f"{name} is not installed: pip install {peer.package}")
    return peer


def installed(contender: Contender) -> bool:
    return find_spec(contender.package.replace("scikit-learn", "sklearn")) is not None
