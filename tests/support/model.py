from contextlib import closing, contextmanager

from everlearn.daemon.runtime.runtime import Runtime
from everlearn.daemon.runtime.scheduler import Scheduler
from everlearn.daemon.settings.loading import load_settings
from everlearn.memory.job import Need
from everlearn.memory.ledger.stamps import make_stamp
from support.data import VECTOR


def open_runtime(folder, **settings):
    overrides = {"state_dir": folder, "encoder": VECTOR, **settings}
    return closing(Runtime(load_settings(overrides=overrides)))


@contextmanager
def open_model(folder, **settings):
    """For tests that choose the stamps, or look inside."""
    with open_runtime(folder, **settings) as runtime:
        yield runtime.model


def scheduler_of(model):
    return Scheduler([model])


def settle(model, need=Need.SETTLE):
    scheduler_of(model).finish(need)


def job(model, stage):
    return next(each for each in model.jobs if each.stage == stage)


def deliver(model, *timed):
    """Apply (time, message) pairs in one transaction."""
    model.apply([(make_stamp(time), model.parser.event(message)) for time, message in timed])


def learn(model, messages):
    events = [model.parser.event(message) for message in messages]
    model.apply(list(zip(model.clock.take(len(events)), events, strict=True)))


def ask(model, requests):
    return model.answer([model.parser.request(request) for request in requests])
