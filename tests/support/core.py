from contextlib import closing

from everlearn.daemon.config import load_settings
from everlearn.daemon.core import Core
from everlearn.memory.stamps import make_stamp
from support.data import VECTOR


def open_core(folder, **settings):
    """For tests that choose the stamps, or look inside."""
    overrides = {"state_dir": folder, "encoder": VECTOR, **settings}
    return closing(Core(load_settings(overrides=overrides)))


def deliver(core, *timed):
    """Apply (time, message) pairs in one transaction."""
    core.apply([(make_stamp(time), core.parser.event(message)) for time, message in timed])


def learn(core, messages):
    events = [core.parser.event(message) for message in messages]
    core.apply(list(zip(core.clock.take(len(events)), events, strict=True)))


def ask(core, requests):
    return core.answer([core.parser.request(request) for request in requests])
