"""The `everlearn` command. PyTorch is imported only by the commands that need it."""

import typer

from ..terminal import new_app, run
from . import backup, challenger, daemon, feedback, history, insight, learn, query

app = new_app("A classifier that keeps learning from a stream, and does not forget.")
for command in (
    daemon.demo,
    daemon.serve,
    learn.learn,
    query.predict,
    query.status,
    query.labels,
    query.review,
    insight.evaluate,
    insight.discover,
    insight.export,
    history.history,
    history.revert,
    feedback.label,
    feedback.unlabel,
    feedback.rename,
    feedback.retire,
    feedback.forget,
    backup.backup,
    backup.restore,
    challenger.finetune,
    daemon.rebuild,
    daemon.encode,
):
    app.command()(command)
app.add_typer(challenger.app, name="challenger")


def main() -> None:
    run(app)
