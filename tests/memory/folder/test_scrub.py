import random
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from everlearn.daemon import EverlearnError
from everlearn.memory.folder.scrub import Scrub
from everlearn.memory.keys import Keys
from support.daemon import VECTORS
from support.data import clusters
from support.model import learn, open_model, scheduler_of, settle
from support.models import tiny_text_model
from support.waiting import wait_for


def disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def key_bytes(example):
    return Keys.round(np.array([example["vector"]], np.float32)).units.tobytes()


def keys_on_disk(folder, keys):
    content, size = disk(folder), len(next(iter(keys)))
    return {key for at in range(len(content)) if (key := content[at : at + size]) in keys}


def test_thousands_of_erasures_leave_no_text_subject_id_or_key_on_the_disk(make_daemon, tmp_path):
    generator = random.Random(0)

    def ticket(number):
        words = " ".join(
            generator.choices("abcdefghijklmnopqrstuvwxyz", k=generator.randint(8, 60))
        )
        names = {"id": f"id-{number:05}", "subject": f"subject-{number // 4:05}"}
        return names | {"text": f"{words} text-{number:05}", "label": f"c{number % 9}"}

    model = tiny_text_model(tmp_path / "model")
    daemon = make_daemon(encoder__model=model, memory__capacity=5000, queue__batch_tokens=8192)
    client = daemon.start().client
    client.learn(map(ticket, range(20_000)))
    with closing(sqlite3.connect(daemon.state_dir / "ledger.sqlite")) as ledger:
        keys = dict(ledger.execute("SELECT id, unit FROM examples JOIN inputs USING (number)"))
    client.learn(map(ticket, range(0, 20_000, 7)))  # replaced texts must go too

    subjects, ids = generator.sample(range(5000), 1000), generator.sample(range(20_000), 4000)
    client.learn({"op": "forget", "subject": f"subject-{number:05}"} for number in subjects)
    client.learn({"op": "forget", "id": f"id-{number:05}"} for number in ids)
    erased = {4 * subject + n for subject in subjects for n in range(4)} | set(ids)
    assert client.status()["examples"]["labeled"] == 20_000 - len(erased)
    client.settle()

    content, kept = disk(daemon.state_dir), set(range(20_000)) - erased
    for field, expected in (("text", kept), ("id", kept), ("subject", {n // 4 for n in kept})):
        assert set(map(int, re.findall(field.encode() + rb"-(\d{5})", content))) == expected
    control = keys[f"id-{min(n for n in kept if n % 7):05}"]
    erased_keys = {keys[f"id-{number:05}"] for number in erased}
    assert keys_on_disk(daemon.state_dir, erased_keys | {control}) == {control}


def test_a_scrub_that_a_crash_interrupted_is_done_after_the_restart(tmp_path, make_daemon):
    examples = clusters(50)
    daemon = make_daemon(**VECTORS)
    with open_model(tmp_path / "live") as model:
        learn(model, examples)
        learn(model, [{"op": "forget", "id": "e7"}])
        assert not model.status()["idle"]
        shutil.copytree(tmp_path / "live", daemon.state_dir)
    assert key_bytes(examples[7]) in disk(daemon.state_dir)

    daemon.start().client.settle()
    assert key_bytes(examples[7]) not in disk(daemon.state_dir)
    assert key_bytes(examples[7]) not in disk(tmp_path / "live")  # a clean stop scrubs too


def test_steady_erasures_do_not_put_the_scrub_off(tmp_path):
    examples = clusters(50)
    with open_model(tmp_path, ledger={"scrub_deadline": 0.2}) as model:
        learn(model, examples)

        def scrubbed():
            learn(model, [{"op": "forget", "id": "e7"}])
            scheduler_of(model).run_timers()
            return key_bytes(examples[7]) not in disk(tmp_path)

        wait_for(scrubbed, timeout=20)


def test_a_failed_scrub_is_reported_and_tried_again(engine, monkeypatch):
    def full_disk(self):
        raise sqlite3.OperationalError("database or disk is full")

    engine.learn(clusters(5))
    with monkeypatch.context() as patch:
        patch.setattr(Scrub, "_rewrite", full_disk)
        engine.forget("e1")
        with pytest.raises(EverlearnError, match=r"still on the disk.*disk is full"):
            engine.settle()
        assert engine.status()["scrub_pending"]
    engine.settle()
    assert engine.status()["idle"]


def test_an_erasure_deletes_the_checkpoint_of_a_learner_that_was_in_use_before(tmp_path):
    def checkpoints(name):
        return {path.stem for path in (tmp_path / name).glob("checkpoint-*")}

    with open_model(tmp_path / "live", learner={"kind": "softmax"}) as model:
        learn(model, clusters(60))
        settle(model)
    with open_model(tmp_path / "live") as model:
        assert checkpoints("live") == {"checkpoint-softmax"}
        weights = shutil.copy(tmp_path / "live/checkpoint-softmax.safetensors", tmp_path)
        learn(model, [{"op": "forget", "id": "e7"}])
        assert not checkpoints("live")
        shutil.copy(weights, shutil.copytree(tmp_path / "live", tmp_path / "crashed"))
    with open_model(tmp_path / "crashed"):
        assert not checkpoints("crashed")
