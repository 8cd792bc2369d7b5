"""The `everlearn` command. PyTorch is imported only by the commands that need it."""

import typer

from . import backup, daemon, feedback, learn, query
from .output import run

app = typer.Typer(
    help="A classifier that keeps learning from a stream, and does not forget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    daemon.demo,
    daemon.serve,
    learn.learn,
    query.predict,
    query.status,
    query.labels,
    query.review,
    feedback.label,
    feedback.unlabel,
    feedback.rename,
    feedback.retire,
    feedback.forget,
    backup.backup,
    backup.restore,
    daemon.rebuild,
    daemon.encode,
):
    app.command()(command)


def main() -> None:
    run(app)
