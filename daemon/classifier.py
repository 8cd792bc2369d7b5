"""`Classifier`: an `Engine` under the method names of scikit-learn and River."""

# ruff: noqa: N803  (scikit-learn calls the rows X)

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from ..memory.folder.state_folder import has_state
from .calls import Reply
from .engine import Engine
from .errors import EverlearnError, RequestError, invalid
from .protocol.names import read_label
from .protocol.schema import MAX_TOP_K
from .values import is_gap, rows_of

_NEAR_ZERO = 1e-9


class Classifier:
    """A classifier learns from texts or from rows of numbers, and takes the settings of `Engine`.

    Without a `state_dir` it keeps its examples in a temporary folder, which goes when it does.

    >>> model = Classifier().fit([[1, 0], [0, 1]], [7, 8])
    >>> model.learn_one([-1, 0], 9)
    >>> model.predict([[0.1, 0.9], [-2, 0]]).tolist()
    [8, 9]
    """

    _supervised = _multiclass = True  # River reads these
    _rows: int  # how many were learned, which numbers the next

    def __init__(self, state_dir: str | PathLike[str] | None = None, **settings: Any) -> None:
        self._params: dict[str, Any] = {"state_dir": state_dir, **settings}
        self._engine: Engine | None = None
        self._temporary: Path | None = None
        self._reset()

    def fit(self, X: Any, y: Iterable[Any]) -> Self:
        """Learn these examples alone. A `state_dir` that holds a model is refused."""
        if self._has_saved_state():
            raise EverlearnError(
                f"{self._params['state_dir']} holds a model already, which fit never replaces."
                " Add to it with partial_fit, or give an empty folder or none."
            )
        self._reset()
        self.partial_fit(X, y)
        self._open().settle()
        return self

    def partial_fit(self, X: Any, y: Iterable[Any], classes: Iterable[Any] | None = None) -> Self:
        """Learn more examples. A row whose label is None or NaN is an unlabelled example."""
        messages, labels = self._messages(X), rows_of(y)
        if not messages or len(messages) != len(labels):
            raise invalid(f"There are {len(messages)} rows and {len(labels)} labels.")
        for value in () if classes is None else classes:
            self._name(value)
        names = [self._name(value) for value in labels]
        engine = self._open(messages[0])
        first, self._rows = self._rows, self._rows + len(messages)
        receipt = engine.learn(
            message | {"id": f"{self._id_prefix}-{first + row}", "label": name}
            for row, (message, name) in enumerate(zip(messages, names, strict=True))
        )
        for bad in receipt["rejected"]:
            raise RequestError(bad["code"], f"Row {bad['index']}: {bad['message']}")
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        names = [reply["label"] for reply in self._replies(X, top_k=1)]
        return np.array([self._values.get(name) for name in names], self.classes_.dtype)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Give a row of probabilities for each input, in the order of `classes_`."""
        replies = self._replies(X, MAX_TOP_K)
        columns = {name: column for column, name in enumerate(self._sorted_names())}
        table = np.zeros((len(replies), len(columns)))
        for row, reply in zip(table, replies, strict=True):
            for score in reply["scores"]:
                row[columns[score["label"]]] = score["probability"]
            row /= row.sum() or 1  # a reply's are rounded
        return table

    def score(self, X: Any, y: Iterable[Any]) -> float:
        """Give the accuracy."""
        pairs = zip(self._replies(X, top_k=1), rows_of(y), strict=True)
        return float(np.mean([reply["label"] == _name_of(value) for reply, value in pairs]))

    @property
    def classes_(self) -> NDArray[Any]:
        if not self._values:
            raise AttributeError("The classifier has no classes_ until it has learned a label.")
        values = [self._values[name] for name in self._sorted_names()]
        is_plain = set(map(type, values)) in ({str}, {bool}, {int}, {float})
        return np.array(values, None if is_plain else object)

    def learn_one(self, x: Any, y: Any) -> None:
        self.partial_fit([x], [y])

    def predict_one(self, x: Any) -> Any:
        """Give the likeliest label, or None before any is learned."""
        return next(iter(self.predict_proba_one(x)), None)

    def predict_proba_one(self, x: Any) -> dict[Any, float]:
        """Give each label's probability, the likeliest first."""
        scores = self._replies([x], MAX_TOP_K)[0]["scores"] if self.__sklearn_is_fitted__() else []
        return {self._values[score["label"]]: score["probability"] for score in scores}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = dict(self._params)
        for section, settings in self._params.items():
            if deep and isinstance(settings, Mapping):
                params |= {f"{section}__{name}": value for name, value in settings.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change settings for the next `fit`. One in a section is named like `learner__kind`."""
        for path, value in sorted(params.items()):
            section, _, name = path.partition("__")
            self._params[section] = self._params.get(section, {}) | {name: value} if name else value
        return self

    def close(self) -> None:
        """Release the state folder and the model's memory. A later call loads them again."""
        if self._engine is not None:
            self._close_engine()
            self._engine = None

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._params.items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._settings) or self._has_saved_state()

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            "classifier",
            TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=True, string=True),
        )

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """A pickle holds the files of a temporary folder, but only the path of a `state_dir`."""
        self.close()
        paths = filter(Path.is_file, self._temporary.iterdir()) if self._temporary else ()
        kept = {name: value for name, value in vars(self).items() if name != "_close_engine"}
        return kept | {"_temporary": None}, {path.name: path.read_bytes() for path in paths}

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, bytes]]) -> None:
        vars(self).update(state[0])
        for name, content in state[1].items():
            (self._temporary_folder() / name).write_bytes(content)

    def _reset(self) -> None:
        self.close()
        if self._temporary:
            shutil.rmtree(self._temporary, ignore_errors=True)
        self._temporary = None
        self._settings: dict[str, Any] = {}  # the engine's, once it has been opened
        self._given: dict[str, Any] = {}  # the caller's labels, by their names in the engine
        self._values: dict[str, Any] = {}  # those, and the labels that the folder held before
        self._columns: dict[Any, None] = {}
        self._rows = 0

    def _has_saved_state(self) -> bool:
        folder = self._params["state_dir"]
        return folder is not None and has_state(Path(folder).expanduser())

    def _temporary_folder(self) -> Path:
        if self._temporary is None:
            self._temporary = Path(tempfile.mkdtemp(prefix="everlearn-"))
            weakref.finalize(self, shutil.rmtree, self._temporary, ignore_errors=True)
        return self._temporary

    def _open(self, first: Mapping[str, Any] = {}) -> Engine:
        """Give the engine. The first message of all chooses its kind of encoder."""
        if self._engine is None:
            settings = self._settings
            if not settings:
                encoder: dict[str, Any] = {"kind": next(iter(first))}
                if "vector" in first:
                    encoder["dimensions"] = len(first["vector"])
                settings = self._params | {"encoder": encoder | self._params.get("encoder", {})}
            folder = settings["state_dir"]
            folder = Path(folder).expanduser() if folder is not None else self._temporary_folder()
            # Numbered ids keep a fit repeatable, but must not replace a folder's earlier rows.
            self._id_prefix = uuid4().hex if has_state(folder) else "row"
            self._engine = Engine(**settings | {"state_dir": folder})
            self._close_engine = weakref.finalize(self, self._engine.close)
            self._settings = settings
            self._values = {r["label"]: r["label"] for r in self._engine.labels()} | self._values
        return self._engine

    def _replies(self, X: Any, top_k: int) -> list[Reply]:
        if not self.__sklearn_is_fitted__():
            raise EverlearnError("The classifier has learned nothing yet. Call fit first.")
        messages = self._messages(X)
        replies = self._open(messages[0]).predict(messages, top_k=top_k) if messages else []
        for row, reply in enumerate(replies):
            if error := reply.get("error"):
                raise RequestError(error["code"], f"Row {row}: {error['message']}")
        return replies

    def _name(self, value: Any) -> str | None:
        """Give a label's name in the engine, and note the value that the name stands for."""
        value = value.item() if isinstance(value, np.generic) else value
        if (name := _name_of(value)) is not None:
            if self._given.setdefault(name, value) != value:
                raise invalid(f"The labels {self._given[name]!r} and {value!r} would be one.")
            self._values[name] = self._given[name]
        return name

    def _sorted_names(self) -> list[str]:
        try:
            return sorted(self._values, key=self._values.__getitem__)
        except TypeError:
            return sorted(self._values)

    def _messages(self, rows: Any) -> list[dict[str, Any]]:
        if isinstance(rows, str | bytes | Mapping):
            raise TypeError("X is several rows. For one, use learn_one or predict_one.")
        if hasattr(rows, "toarray"):
            rows = rows.toarray()
        elif hasattr(rows, "columns") and hasattr(rows, "to_dict"):
            rows = rows.to_dict("records")  # with its gaps, so that no column goes missing
        return [self._message(row) for row in rows_of(rows)]

    def _message(self, row: Any) -> dict[str, Any]:
        if isinstance(row, np.ndarray | list | tuple) and len(row) == 1 and isinstance(row[0], str):
            row = row[0]
        if isinstance(row, str | bytes):
            return {"text" if isinstance(row, str) else "image": row}
        if isinstance(row, Mapping):
            texts = ["text"] if "text" in row else [n for n in row if isinstance(row[n], str)]
            if texts:
                text = "\n".join(str(row[name]) for name in texts if not is_gap(row[name]))
                return {"text": text, "features": {str(n): row[n] for n in row if n not in texts}}
            self._columns = self._columns or dict.fromkeys(row)
            for name in row.keys() - self._columns.keys():
                raise invalid(f"The column {name!r} was not in the first row.")
            row = [row.get(name, 0) for name in self._columns]
        try:
            vector = np.atleast_1d(np.asarray(row, np.float64))
        except (TypeError, ValueError):
            raise invalid("A row must be a text, numbers, or a dictionary of them.") from None
        # Scalers and vectorizers make rows of zeros, which an engine refuses.
        return {"vector": vector if vector.any() else vector + _NEAR_ZERO}


def _name_of(label: Any) -> str | None:
    return read_label({"label": label}, "label")


with suppress(ImportError):  # River's metrics take only what is one of its classifiers
    import river.base

    river.base.Classifier.register(Classifier)
