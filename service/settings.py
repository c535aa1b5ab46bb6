"""What an operator can set. Each field is also the variable GEMMTUNE_ and its name."""

from pydantic import Field, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from gemmtune.model import Settings
from gemmtune.model.jobs import LEASE_S


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GEMMTUNE_", env_ignore_empty=True, frozen=True)

    allow_unverified: bool = False
    require_token: bool = Field(default=False, description="Even on loopback, as behind a proxy.")
    tuning: Settings = Field(default=Settings(), description="For misses, and for jobs that name none.")
    lease_s: float = Field(default=LEASE_S, gt=0, le=3600)
    max_body_bytes: PositiveInt = 4 << 20
    max_upload_bytes: PositiveInt = Field(default=64 << 20, description="For files and for results.")
    max_heavy_requests: PositiveInt = Field(default=2, description="Uploads and exports worked on at once.")
    max_work_bytes: PositiveInt = Field(default=1 << 30, description="The memory for those, together.")
    max_reading_s: float = Field(default=30, gt=0, description="The time for reading an uploaded workload.")
    max_queued: PositiveInt = Field(default=100_000, description="Problems, over all targets.")
    max_snapshot_bytes: PositiveInt = Field(default=1 << 30, description="The memory for packed snapshots.")
    max_waiting: PositiveInt = Field(default=500, description="Requests with a wait_s, on one replica.")
