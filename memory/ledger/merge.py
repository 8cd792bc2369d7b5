"""Merges events into the ledger by stamp, so that arrival order and repeats do not matter."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ..keys import Key, Keys
from .bulk import BulkChange, Column
from .changes import Changes, Effects, Outcome, Scored
from .events import Event, Forget, Input, Relabel, Remember, Stamped, Unlabel, Upsert
from .ledger import SEARCHED_ROWS, Ledger
from .records import NEVER, NO_LABEL, Kind, Record, Stored, priority_of
from .stamps import Stamp, time_of
from .tags import labels_in

STEP_ROWS = 256  # that a transaction changes, beside those that its events name

_Result = tuple[Outcome, Effects]

_STALE: _Result = "stale", {"stale": 1}
_STORED_AS: dict[Kind, _Result] = {
    Kind.LABELED: ("applied", {"labeled": 1}),
    Kind.UNLABELED: ("applied", {"unlabeled": 1}),
    Kind.HELD: ("held", {"held": 1}),
}


@dataclass(frozen=True)
class Limits:
    """The most records of each kind, and the oldest stamp that may stay. None is no limit."""

    counts: dict[Kind, int | None] = field(default_factory=dict)
    oldest: Stamp | None = None


@dataclass(slots=True)
class _Draft:
    """A record being changed, with how it stood when the transaction began."""

    record: Record
    first_digest: bytes | None
    first_key: Key | None
    first_label: str | None
    first_answer: str | None
    written_kind: Kind | None  # None while it has no row
    input: Input | None = None


class Merge:
    """This merges one batch of events. Call `run` once, inside a ledger transaction.

    Bulk changes and limits get a bounded step in each transaction. A record that an event touches
    before a bulk change has reached it is first brought up to date, so the result is the same.
    """

    def __init__(self, ledger: Ledger, encode: Callable[[list[Input]], Keys]) -> None:
        self._ledger = ledger
        self._encode = encode
        self._drafts: dict[str, _Draft] = {}
        self._unwritten: dict[str, _Draft] = {}
        self._position = ledger.counter("position")
        self._changes = Changes()
        self._room = STEP_ROWS  # for bulk changes
        self._priorities: dict[str, int] = {}
        # The times of the erasures that bear on this transaction's events.
        self._erased_ids: dict[str, int] = {}
        self._erased_subjects: dict[str, int] = {}

    def run(self, events: Sequence[Stamped], limits: Limits) -> Changes:
        ids = {e.id for _, e in events if not isinstance(e, Relabel) and e.id is not None}
        subjects = {e.subject for _, e in events if isinstance(e, Upsert | Remember) and e.subject}
        self._erased_ids = self._ledger.erased_until("id", ids)
        self._erased_subjects = self._ledger.erased_until("subject", subjects)
        self._priorities = dict(zip(ids, map(priority_of, ids), strict=True))
        self._open(self._ledger.by_ids(self._priorities))
        results = [self._apply(stamp, event) for stamp, event in events]
        self._changes.outcomes = [outcome for outcome, _ in results]
        self._changes.effects = [effects for _, effects in results]
        bulk_changes = self._ledger.bulk_changes
        while bulk_changes and self._room > 0:
            self._continue(next(iter(bulk_changes.values())))
        self._changes.is_unfinished = not self._expire(limits, STEP_ROWS + len(events))
        self._write_inputs()
        self._collect_changes()
        last = max((stamp for stamp, _ in events), default=NEVER)
        self._ledger.latest = max(self._ledger.latest, time_of(last))
        self._ledger.set_counters(position=self._position, latest=self._ledger.latest)
        return self._changes

    def _apply(self, stamp: Stamp, event: Event) -> _Result:
        if isinstance(event, Forget):
            return self._forget(event, stamp)
        if isinstance(event, Relabel):
            return self._relabel(event, stamp)
        draft = self._edit(event.id)
        record = draft.record
        if self._ledger.bulk_changes:
            self._catch_up(record)
        subject = None if isinstance(event, Unlabel) else event.subject
        erasures = self._erased_ids or self._erased_subjects
        if erasures and time_of(stamp) <= self._erased_until(record, subject, stamp):
            return _STALE

        match event:
            case Upsert():
                won = event.input is not None and self._set_input(draft, event.input, stamp)
                if event.label is not None and self._set_label(record, event.label, stamp):
                    record.confirmed = (
                        record.confirmed if event.confirmed is None else event.confirmed
                    )
                    record.answer = event.answer.stored() if event.answer else None
                    won = True
            case Unlabel():
                won = self._set_label(record, None, stamp)
            case Remember():
                won = self._remember(draft, event, stamp)
        # A request must not take a stored example away from its subject.
        may_claim = not isinstance(event, Remember) or record.subject is None
        if subject is not None and may_claim and stamp > record.subject_stamp:
            record.subject, record.subject_stamp = subject, stamp
            won = True
        if not won:
            return _STALE
        self._advance(record)
        self._score(record)
        return _STORED_AS[record.kind]

    def _set_input(self, draft: _Draft, new: Input, stamp: Stamp, remembered: bool = False) -> bool:
        record = draft.record
        if stamp <= record.input_stamp and not record.remembered:
            return False
        record.digest, record.input_stamp, record.remembered = new.digest, stamp, remembered
        draft.input = new
        return True

    def _set_label(self, record: Record, label: str | None, stamp: Stamp) -> bool:
        if stamp <= record.label_stamp:
            return False
        record.sent_label, record.label_stamp, record.answer = label, stamp, None
        before, record.label = record.label, self._ledger.rules.resolve(label, stamp)
        record.confirmed &= record.label == before
        return True

    def _remember(self, draft: _Draft, event: Remember, stamp: Stamp) -> bool:
        record = draft.record
        won = record.digest is None or (record.remembered and stamp < record.input_stamp)
        if won:
            self._set_input(draft, event.input, stamp, remembered=True)
        # One score an id. An answer given after the label was known would flatter the model.
        known = record.label is not None and record.label_stamp < stamp
        if event.served is not None and record.served_stamp == NEVER and not known:
            record.served, record.served_stamp = event.served, stamp
            won = True
        return won

    def _score(self, record: Record) -> None:
        if record.served is None or record.label is None:
            return
        if record.label_stamp > record.served_stamp:
            served = self._ledger.rules.resolve(record.served, record.served_stamp)
            delay = (time_of(record.label_stamp) - time_of(record.served_stamp)) / 1e6
            self._changes.scored.append(
                Scored(record.priority, served, record.label, record.answer, delay)
            )
        record.served = None

    def _erased_until(self, record: Record, subject: str | None, stamp: Stamp) -> int:
        """Up to when events for a record are erased, counting the subject that one names."""
        until = self._erased_ids.get(record.id, -1)
        if subject is None:
            return until
        subject_until = self._erased_subjects.get(subject, -1)
        # The subject's erasure covers the whole id, unless it was someone else's at the time.
        theirs = record.subject in (None, subject) or (
            stamp > record.subject_stamp and time_of(stamp) <= subject_until
        )
        if theirs and subject_until > until:
            self._erase(record, subject_until)
        return max(until, subject_until)

    def _forget(self, event: Forget, stamp: Stamp) -> _Result:
        until = time_of(stamp)
        self._note_erasure()
        if event.subject is not None:
            self._mark_erased("subject", event.subject, until)
            effects = self._start("subject", event.subject, stamp)
            self._write_records()
            stays = self._ledger.last_of_subject(event.subject)[0] > until
        else:
            assert event.id is not None
            self._catch_up(record := self._edit(event.id).record)
            effects = {"erased": self._erase(record, until)}
            stays = bool(record.digest or record.sent_label)
        return "incomplete" if stays else "applied", effects

    def _note_erasure(self) -> None:
        # Even with no row to delete, free pages may hold a copy that expired or was replaced.
        self._ledger.set_counters(unscrubbed=1)
        self._changes.erased = True

    def _erase(self, record: Record, until: int) -> int:
        """Erase a record up to a time. Give 1 if that took its example or its held label away."""
        self._mark_erased("id", record.id, until)
        before = (record.input_stamp, record.label_stamp, record.subject_stamp)
        content = record.digest or record.sent_label
        record.erase(until)
        if before != (record.input_stamp, record.label_stamp, record.subject_stamp):
            self._ledger.set_counters(unscrubbed=1)
            self._advance(record)
        return int(content not in (None, record.digest, record.sent_label))

    def _mark_erased(self, field: str, value: str, until: int) -> None:
        self._ledger.mark_erased(field, value, until)
        times = self._erased_ids if field == "id" else self._erased_subjects
        times[value] = max(until, times.get(value, -1))

    def _relabel(self, event: Relabel, stamp: Stamp) -> _Result:
        # Whatever bore the label at this stamp has since followed the same later rules.
        current = self._ledger.rules.resolve(event.label, stamp)
        if not self._ledger.add_rule(stamp, event.label, event.to):
            return _STALE
        return "applied", self._start("label", current or NO_LABEL, stamp)

    def _start(self, column: Column, value: str, stamp: Stamp) -> Effects:
        self._continue(change := self._ledger.bulk_changes.start(column, value, stamp))
        return change.effects

    def _continue(self, change: BulkChange) -> None:
        """Take a bulk change as far as this transaction has room for."""
        ledger = self._ledger
        while self._room > 0:
            self._write_records()
            records, reached = ledger.next_of(change, self._room)
            for record in self._open(records):
                self._catch_up(record)
            self._room -= len(records)
            if change.column == "subject":
                self._note_erasure()
            else:
                searched = min(sum(ledger.counts.values()), SEARCHED_ROWS)
                self._room -= STEP_ROWS // 2 * searched // SEARCHED_ROWS
            if reached is None:
                return ledger.bulk_changes.end(change)
            change.reached = reached
        return ledger.bulk_changes.save(change)

    def _catch_up(self, record: Record) -> None:
        """Do to a record what the unfinished bulk changes would."""
        unfinished = self._ledger.bulk_changes
        if change := unfinished.get(("subject", record.subject)):
            change.effects["erased"] += self._erase(record, time_of(change.stamp))
            self._changes.erased = True
        names = (*labels_in(record.label), NO_LABEL)
        if change := next(filter(None, (unfinished.get(("label", name)) for name in names)), None):
            label = self._ledger.rules.resolve(record.sent_label, record.label_stamp)
            if label != record.label:
                record.label = label
                change.effects.update(_STORED_AS[record.kind][1])
                self._advance(record)

    def _expire(self, limits: Limits, room: int) -> bool:
        """Drop up to `room` records that are past a limit. Say whether all work is done."""
        ledger = self._ledger
        self._write_records()
        if limits.oldest is not None:
            room -= self._drop(ledger.older_than(limits.oldest, room))
        if ledger.bulk_changes:  # which may bring a count within its limit
            return False
        for kind, limit in limits.counts.items():
            if limit is not None and ledger.counts[kind] > limit:
                room -= self._drop(ledger.oldest(kind, min(room, ledger.counts[kind] - limit)))
        return room > 0

    def _drop(self, records: list[Record]) -> int:
        for record in self._open(records):
            self._catch_up(record)
            self._changes.expired.append(record.kind)
            record.erase(time_of(record.stamp))
            self._advance(record)
        self._write_records()
        return len(records)

    def _advance(self, record: Record) -> None:
        """Count a change. A repeat of the same input and label keeps its place in the order."""
        self._position += 1
        draft = self._edit(record.id)
        first = (draft.first_digest, draft.first_label, draft.first_answer)
        if (record.digest, record.label, record.answer) != first or not record.position:
            record.position = self._position

    def _open(self, records: Iterable[Record]) -> list[Record]:
        """Track records read from the ledger. One that is tracked already is the newer copy."""
        return [
            self._drafts.setdefault(
                r.id, _Draft(r, r.digest, r.key, r.label, r.answer, r.kind)
            ).record
            for r in records
        ]

    def _edit(self, example_id: str) -> _Draft:
        draft = self._drafts.get(example_id)
        if draft is None:
            record = Record(0, example_id, self._priorities[example_id])
            draft = self._drafts[example_id] = _Draft(record, None, None, None, None, None)
        self._unwritten[example_id] = draft
        return draft

    def _write_records(self) -> None:
        """Bring the rows up to date, so that a query sees this transaction's events."""
        kept, new, gone, counts = [], [], [], self._ledger.counts
        for draft in self._unwritten.values():
            record, had_row = draft.record, draft.written_kind is not None
            if draft.written_kind is not None:
                counts[draft.written_kind] -= 1
            if record.stamp == NEVER:
                draft.written_kind = None
                if had_row:
                    gone.append(record)
                continue
            record.number = record.number or record.position
            draft.written_kind = record.kind
            counts[draft.written_kind] += 1
            kept.append(record)
            if not had_row:
                new.append(record)
        self._ledger.delete(gone)
        self._ledger.write(kept, new)
        self._unwritten.clear()

    def _write_inputs(self) -> None:
        """Encode last, and only the inputs that are new and are still there."""
        new, gone = [], []
        for draft in self._drafts.values():
            record = draft.record
            if record.digest == draft.first_digest:
                record.key = draft.first_key
            elif record.digest is None:
                gone.append(record.number)
            elif draft.input is not None:
                new.append((record, draft.input))
        self._ledger.delete_inputs(gone)
        if new:
            keys = self._encode([value for _, value in new]).split()
            rows = []
            for (record, value), key in zip(new, keys, strict=True):
                record.key = key
                rows.append((record.number, key, value.payload, value.features))
            self._ledger.write_inputs(rows)

    def _collect_changes(self) -> None:
        changes = self._changes
        for draft in self._drafts.values():
            record, key, label = draft.record, draft.first_key, draft.first_label
            answer = draft.first_answer
            first = (key, label, answer, draft.first_digest)
            if (record.key, record.label, record.answer, record.digest) == first:
                continue
            if key is not None:
                old = Stored(record.number, label or NO_LABEL, record.priority, key, answer)
                (changes.removed if label else changes.removed_unlabeled).append(old)
            if stored := record.stored():
                (changes.added if stored.label else changes.added_unlabeled).append(stored)
