"""The settings of the Kafka side."""

import socket
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, FilePath, SecretStr, model_validator

from .section import Names, Seconds, Section

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


def _switch_or_first(value: object) -> object:
    words = {"true": True, "false": False, "1": True, "0": False, "first": "first"}
    if (word := str(value).strip().lower()) not in words:
        raise ValueError("give true, false or first")
    return words[word]


class KafkaSettings(Section):
    bootstrap_servers: Names = Field(default_factory=list)
    examples_topic: Topic = "everlearn.examples"
    requests_topic: Topic = "everlearn.requests"
    predictions_topic: Topic = "everlearn.predictions"
    dead_letter_topic: Topic = "everlearn.dead-letters"
    encoded_topic: Annotated[Topic | None, BeforeValidator(lambda name: name or None)] = None
    dead_letters: Annotated[bool | Literal["first"], BeforeValidator(_switch_or_first)] = True
    reply_topics: Names = Field(default_factory=list)
    group_id: Annotated[str, Field(min_length=1)] = "everlearn"
    replica: str = Field(default_factory=socket.gethostname)
    create_topics: bool = True
    tombstone_forgets: bool = False
    accept_offset_loss: bool = False
    compression: Literal["gzip", "snappy", "lz4", "zstd"] | None = None
    max_record_bytes: Annotated[int, Field(ge=16384)] = 1_000_000
    timeout: Annotated[Seconds, Field(ge=1, le=240)] = 10
    max_poll_interval: Annotated[Seconds, Field(ge=2)] = 300
    api_version: Annotated[str, Field(pattern=r"^\d+(\.\d+){1,2}$")] | None = None
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    ssl_cafile: FilePath | None = None
    ssl_certfile: FilePath | None = None
    ssl_keyfile: FilePath | None = None
    ssl_password: SecretStr | None = None
    ssl_password_file: Path | None = None
    ssl_check_hostname: bool = True
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None

    @property
    def topics(self) -> list[str]:
        return [
            self.examples_topic,
            self.requests_topic,
            self.predictions_topic,
            self.dead_letter_topic,
            *filter(None, [self.encoded_topic]),
        ]

    @property
    def longest_wait(self) -> float:
        """How long one call may block while the broker is away: to connect, send and be told."""
        return 3 * self.timeout

    @property
    def writes_dead_letters(self) -> bool:
        return self.replica.endswith("-0") if self.dead_letters == "first" else self.dead_letters

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.topics)) < len(self.topics):
            raise ValueError("each topic needs a name of its own")
        sasl = self.security_protocol.startswith("SASL")
        if sasl and not (self.sasl_username and self.sasl_password):
            raise ValueError(f"{self.security_protocol} needs sasl_username and sasl_password")
        if self.sasl_username and not sasl:
            raise ValueError("sasl_username needs the security_protocol SASL_SSL or SASL_PLAINTEXT")
        if (self.ssl_cafile or self.ssl_certfile) and not self.security_protocol.endswith("SSL"):
            raise ValueError("certificates need the security_protocol SSL or SASL_SSL")
        return self
