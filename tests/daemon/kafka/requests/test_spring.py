import shutil
import subprocess
from pathlib import Path

from support.brokers import need_java

EXAMPLE = Path(__file__).parents[4] / "examples/spring-kafka"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_spring_application_teaches_and_gets_its_replies(make_daemon, topics, tmp_path):
    need_java()
    replies = f"{topics.prefix}.replies"
    daemon = make_daemon(**topics.settings, kafka__reply_topics=replies).launch()
    project = shutil.copytree(
        EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("target")
    )
    run("mvn", "-q", "-B", "package", cwd=project)
    daemon.attach()

    named = {"examples": topics.examples, "requests": topics.requests, "replies": replies}
    options = [f"--router.{role}-topic={topic}" for role, topic in named.items()]
    options.append(f"--spring.kafka.bootstrap-servers={topics.address}")
    tickets = ["Where is my parcel?", "I need a copy of my invoice"]
    output = run("java", "-jar", "target/ticket-router.jar", *options, *tickets, cwd=project)

    answers = f"delivery: {tickets[0]}\nbilling: {tickets[1]}\n"
    assert answers in output
    assert answers in (EXAMPLE / "README.md").read_text()
    assert topics.read(topics.predictions, 0) == []
