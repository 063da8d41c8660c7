from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """The base of every config section: a misspelt key is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
