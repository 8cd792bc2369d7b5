"""Every setting, with its default. docs/settings.md describes them."""

import ipaddress
import re
import socket
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhdw]?)\s*", value)
    if not match:
        raise ValueError("give seconds, or a number with s, m, h, d or w, such as 90d")
    return float(match[1]) * _UNITS[match[2]]


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("it is empty")
    return value


def _token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", token.get_secret_value()):
        raise ValueError("a token is one or more ASCII characters, with no space")
    return token


Seconds = Annotated[PositiveFloat, BeforeValidator(_seconds), Field(allow_inf_nan=False)]
Names = Annotated[list[str], BeforeValidator(_names)]
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Share = Annotated[float, Field(ge=0, le=1)]
MbpaKind = Literal["enc-dec", "replay", "mbpa", "mbpa++"]
Rate = Annotated[float, Field(gt=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _read_secret_files(cls, values: Any) -> Any:
        """`token_file` stands for `token`, and so on."""
        if not isinstance(values, dict):
            return values
        values = dict(values)
        for name in cls.model_fields:
            if name.endswith("_file") and values.get(name):
                try:
                    secret = Path(values[name]).read_text("utf-8-sig").rstrip("\r\n")
                except (OSError, UnicodeError) as error:
                    raise ValueError(f"{name} cannot be read: {error}") from error
                if values.get(name.removesuffix("_file")) is None:
                    values[name.removesuffix("_file")] = secret
        return values


class EncoderSettings(Section):
    kind: Literal["text", "image", "pixels", "vae", "vector", "question"] = "text"
    model: str | None = None
    revision: str | None = None
    pooling: Literal["cls", "mean", "max", "lasttoken"] | None = None
    max_length: Annotated[int, Field(ge=8)] | None = None
    dimensions: Annotated[int, Field(ge=1, le=8192)] | None = None
    resolution: Annotated[int, Field(ge=4, le=1024)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "vector" and self.dimensions is None:
            raise ValueError("the vector encoder needs EVERLEARN_ENCODER__DIMENSIONS")
        if self.kind == "vae" and self.model is None:
            raise ValueError(
                "the vae encoder needs EVERLEARN_ENCODER__MODEL, a folder that"
                " `everlearn-bench pretrain` has made"
            )
        return self


class LearnerSettings(Section):
    kind: Literal["ridge", "knn", "ensemble", "tanh", "softmax", MbpaKind] = "ridge"
    neighbors: Annotated[int, Field(ge=1, le=256)] = 32
    abstain_rate: Annotated[float, Field(ge=0, le=0.5)] = 0.02
    random_features: Annotated[int, Field(ge=0, le=8192)] = 0
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    batch_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    learning_rate: Rate | None = None
    checkpoint_interval: Seconds = 60
    classifiers: Annotated[int, Field(ge=1, le=16384)] = 1024
    selected: PositiveInt = 32
    preset: Literal["default", "paper"] = "default"
    model: str | None = None
    revision: str | None = None
    pooling: Literal["cls", "mean"] | None = None
    max_length: Annotated[int, Field(ge=16)] | None = None
    trained_layers: Annotated[int, Field(ge=0)] | Literal["all"] | None = None
    head_learning_rate: Rate | None = None
    replay_every: PositiveInt | None = None
    replay_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    adapt: Literal["head", "top", "all"] | None = None
    adapt_layers: PositiveInt | None = None
    adapt_steps: PositiveInt | None = None
    adapt_rate: Rate | None = None
    adapt_strength: Annotated[float, Field(ge=0, le=1)] | None = None
    adapt_budget: Seconds | None = None

    @property
    def fine_tunes(self) -> bool:
        return self.kind in get_args(MbpaKind)


class MemorySettings(Section):
    capacity: PositiveInt = 1_000_000
    write_probability: Rate = 1


class LedgerSettings(Section):
    max_examples: PositiveInt | None = None
    max_age: Seconds | None = None
    max_unlabeled: PositiveInt = 1_000_000
    max_held: PositiveInt = 100_000
    scrub_deadline: Seconds = 300


class LimitSettings(Section):
    message_bytes: PositiveInt = 16 * 2**20
    body_bytes: PositiveInt = 64 * 2**20
    batch_size: PositiveInt = 50_000
    text_length: PositiveInt = 100_000
    image_pixels: PositiveInt = 64_000_000


class QueueSettings(Section):
    capacity: PositiveInt = 50_000
    batch_tokens: PositiveInt = 1024


class MetricSettings(Section):
    sample_rate: Share = 0.1
    window: Annotated[int, Field(ge=20)] = 500
    max_labels: Annotated[int, Field(ge=0)] = 100


class LogSettings(Section):
    level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda v: str(v).lower())
    ] = "info"
    format: Literal["auto", "json", "text"] = "auto"


class HttpSettings(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    token: Annotated[SecretStr, AfterValidator(_token)] | None = None
    token_file: Path | None = None
    allow_anonymous: bool = False
    stuck_after: Seconds = 300


class KafkaSettings(Section):
    bootstrap_servers: Names = Field(default_factory=list)
    examples_topic: Topic = "everlearn.examples"
    requests_topic: Topic = "everlearn.requests"
    predictions_topic: Topic = "everlearn.predictions"
    dead_letter_topic: Topic = "everlearn.dead-letters"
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
        ]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.topics)) < len(self.topics):
            raise ValueError("the four topics need four different names")
        sasl = self.security_protocol.startswith("SASL")
        if sasl and not (self.sasl_username and self.sasl_password):
            raise ValueError(f"{self.security_protocol} needs sasl_username and sasl_password")
        if self.sasl_username and not sasl:
            raise ValueError("sasl_username needs the security_protocol SASL_SSL or SASL_PLAINTEXT")
        if (self.ssl_cafile or self.ssl_certfile) and not self.security_protocol.endswith("SSL"):
            raise ValueError("certificates need the security_protocol SSL or SASL_SSL")
        return self


class Settings(Section):
    state_dir: Annotated[Path, BeforeValidator(_not_blank), AfterValidator(Path.expanduser)] = Path(
        "everlearn-state"
    )
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    threads: PositiveInt | None = None
    task: Literal["classify", "qa"] = "classify"
    encoder: EncoderSettings = EncoderSettings()
    learner: LearnerSettings = LearnerSettings()
    memory: MemorySettings = MemorySettings()
    ledger: LedgerSettings = LedgerSettings()
    limits: LimitSettings = LimitSettings()
    queue: QueueSettings = QueueSettings()
    metrics: MetricSettings = MetricSettings()
    log: LogSettings = LogSettings()
    http: HttpSettings = HttpSettings()
    kafka: KafkaSettings = KafkaSettings()

    @model_validator(mode="before")
    @classmethod
    def _follow_task(cls, values: Any) -> Any:
        """Question answering has its own defaults."""
        if isinstance(values, dict) and values.get("task") == "qa":
            encoder, learner = dict(values.get("encoder", {})), dict(values.get("learner", {}))
            if encoder.get("kind", "text") == "text":
                encoder["kind"] = "question"
            values = values | {"encoder": encoder, "learner": {"kind": "replay"} | learner}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.task == "qa") != (self.encoder.kind == "question"):
            raise ValueError("the task qa goes with the question encoder, and only with that")
        if self.task == "qa" and not self.learner.fine_tunes:
            raise ValueError("the task qa needs the learner enc-dec, replay, mbpa or mbpa++")
        if self.learner.fine_tunes and self.encoder.kind not in ("text", "question"):
            raise ValueError(f"the learner {self.learner.kind} needs the text encoder")
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
