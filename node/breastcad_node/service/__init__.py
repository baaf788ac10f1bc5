"""The running service: its roles, periodic tasks and worker."""
