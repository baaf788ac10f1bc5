"""Users, their sessions and tokens, and the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Moment = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.Text),
        sa.Column("password_hash", sa.Text, nullable=False),
        sa.Column("created_at", Moment, nullable=False),
        sa.PrimaryKeyConstraint("name", name="users_pk"),
    )
    op.create_table(
        "credentials",
        sa.Column("digest", sa.Text),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("expires_at", Moment),
        sa.PrimaryKeyConstraint("digest", name="credentials_pk"),
        sa.ForeignKeyConstraint(
            ["user_name"], ["users.name"], name="credentials_user_name_fk", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "audit",
        sa.Column("id", Id),
        sa.Column("at", Moment, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("act", sa.Text, nullable=False),
        sa.Column("job_id", Id),
        sa.Column("study_uid", sa.Text),
        sa.Column("detail", sa.Text),
        sa.PrimaryKeyConstraint("id", name="audit_pk"),
        sqlite_autoincrement=True,
    )
    for columns in (["at"], ["job_id", "id"], ["user_name", "id"]):
        op.create_index(f"audit_by_{'_'.join(columns)}", "audit", columns)
