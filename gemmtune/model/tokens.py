"""Access tokens and their roles."""

from typing import Literal

from pydantic import AwareDatetime, Field

from gemmtune.model.value import Label, Value

Role = Literal["read", "submit", "worker", "admin"]


class Token(Value):
    """A token without its secret, which is never stored."""

    id: str
    name: Label
    role: Role
    created_at: AwareDatetime
    revoked_at: AwareDatetime | None = None
    expires_at: AwareDatetime | None = None
    last_used_at: AwareDatetime | None = Field(default=None, description="To within a minute.")
    state: Literal["active", "expired", "revoked"] = "active"

    def allows(self, needed: Role) -> bool:
        """Every role can read, and an admin can do everything."""
        return needed == "read" or self.role in (needed, "admin")
