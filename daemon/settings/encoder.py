"""The settings of the encoder."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .section import Section


class EncoderSettings(Section):
    kind: Literal["text", "image", "pixels", "vae", "vector", "question"] = "text"
    model: str | None = None
    revision: str | None = None
    pooling: Literal["cls", "mean", "max", "lasttoken"] | None = None
    max_length: Annotated[int, Field(ge=8)] | None = None
    depth: Annotated[int, Field(ge=0)] | None = None
    prompt: str | None = None
    clean: Literal["email"] | None = None
    views: bool | None = None
    dimensions: Annotated[int, Field(ge=1, le=8192)] | None = None
    resolution: Annotated[int, Field(ge=4, le=1024)] | None = None
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    cache_size: Annotated[int, Field(ge=0)] = 4096

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "vector" and self.dimensions is None:
            raise ValueError("the vector encoder needs EVERLEARN_ENCODER__DIMENSIONS")
        if self.kind == "vae" and self.model is None:
            raise ValueError(
                "the vae encoder needs EVERLEARN_ENCODER__MODEL, a folder that"
                " `everlearn-bench pretrain` has made"
            )
        if self.clean and self.kind != "text":
            raise ValueError("EVERLEARN_ENCODER__CLEAN goes only with the text encoder")
        if self.depth is not None and self.kind not in ("text", "question"):
            raise ValueError("EVERLEARN_ENCODER__DEPTH goes only with the text encoder")
        return self
