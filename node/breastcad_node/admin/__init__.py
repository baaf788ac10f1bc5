"""Status, accounts, the audit trail and job actions, shared by the dashboard, API and CLI."""
