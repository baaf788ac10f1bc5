"""Alembic migrations of the job table; the node applies them at start-up."""
