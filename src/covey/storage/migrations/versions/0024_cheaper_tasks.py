"""Tasks that cost PostgreSQL less to add and to change."""

from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.drop_constraint("tasks_run_id_fk", "tasks")
        for index in ("tasks_pk", "tasks_run_id_identity_uq", "tasks_by_run_id"):
            op.execute(f"ALTER INDEX {index} SET (deduplicate_items = off)")
