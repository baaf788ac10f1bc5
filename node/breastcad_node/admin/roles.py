"""User roles. This module imports only the standard library, so that `--help` can list them."""

from enum import StrEnum


class UserRole(StrEnum):
    """Each role includes the permissions of those before it."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def includes(self, other: UserRole) -> bool:
        """Return whether this role has every permission of `other`."""
        roles = list(UserRole)
        return roles.index(self) >= roles.index(other)
