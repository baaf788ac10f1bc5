"""The role that each action requires. `AdminService` enforces it for pages, API and tokens."""

from breastcad.core.errors import BreastcadError
from breastcad_node.admin.audit import AuditAction
from breastcad_node.admin.roles import UserRole

# Any other action requires an admin.
_REQUIRED_ROLES = {
    AuditAction.LIST: UserRole.VIEWER,
    AuditAction.VIEW: UserRole.VIEWER,
    AuditAction.DOWNLOAD: UserRole.VIEWER,
    AuditAction.EXPORT: UserRole.VIEWER,
    AuditAction.RETRY: UserRole.OPERATOR,
    AuditAction.REANALYZE: UserRole.OPERATOR,
    AuditAction.STORE: UserRole.OPERATOR,
    AuditAction.RESEND: UserRole.OPERATOR,
    AuditAction.ANALYZE_NOW: UserRole.OPERATOR,
    AuditAction.CANCEL: UserRole.OPERATOR,
    AuditAction.EXCLUDE: UserRole.OPERATOR,
    AuditAction.PAUSE: UserRole.OPERATOR,
    AuditAction.RESUME: UserRole.OPERATOR,
    AuditAction.ECHO: UserRole.OPERATOR,
    AuditAction.SEND_NOW: UserRole.OPERATOR,
}


class PermissionDeniedError(BreastcadError):
    """The user's role does not permit the action."""


def get_required_role(action: AuditAction) -> UserRole:
    """Return the lowest role that may perform `action`."""
    return _REQUIRED_ROLES.get(action, UserRole.ADMIN)


def is_permitted(role: UserRole, action: AuditAction) -> bool:
    """Return whether a user with `role` may perform `action`."""
    return role.includes(get_required_role(action))
