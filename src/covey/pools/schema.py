"""The tables of pools."""

import sqlalchemy as sa

from covey.core.schema import Whole, belongs_to, metadata, required, sparse_index, stored_value

ZERO = sa.text("0")
UNPROJECTED = sa.text("result IS NOT NULL AND result_projection IS NULL")

tasks = sa.Table(
    "tasks",
    metadata,
    required("id", Whole, primary_key=True),
    belongs_to("run_id", "runs.id"),
    required("identity", sa.Text),
    required("status", sa.Text),
    required("stage", sa.Text),  # empty for the first
    required("priority", Whole),
    required("retries", sa.Integer),
    sa.Column("time_limit", sa.Double),
    sa.Column("version", sa.Text),
    required("attempts", sa.Integer, server_default=ZERO),
    required("failures", sa.Integer, server_default=ZERO),  # counted against `retries`
    required("deaths", sa.Integer, server_default=ZERO),
    required("fence", Whole, server_default=ZERO),  # a holder's writes count while it shows this number
    required("batched", sa.Integer, server_default=ZERO),  # handed out with others, and perhaps never started
    required("generation", sa.Integer, server_default=ZERO),  # how often it has been made to start afresh
    sa.Column("lease_id", sa.Text),  # set exactly while it is running
    sa.Column("worker", sa.Text),
    sa.Column("job", sa.Text),  # the name of the job that runs it, which outlives a worker
    sa.Column("deadline", sa.Double),
    required("submitted", sa.Double),
    sa.Column("started", sa.Double),
    sa.Column("finished", sa.Double),
    sa.Column("error", sa.Text),
    required("projection", sa.Text),  # the definition as JSON, for filters
    *stored_value("tasks", "definition"),
    *stored_value("tasks", "result"),
    *stored_value("tasks", "checkpoint"),
    sa.Column("requeued", Whole),  # the run's revision when it last went back to waiting, or got another priority
    sa.Column("input_set", Whole),  # the inputs that it waits for
    required("blocked", sa.Integer, server_default=ZERO),  # the state of that set; only a task with 0 is handed out
    sa.Column("result_projection", sa.Text),  # the result as JSON, for filters and sorting
    sa.Column("code", sa.Text),  # what its latest attempt ran: a commit and a digest, with a colon between
    sa.Column("needs", sa.Text),  # what it takes of a worker, as `needs.as_text` writes it
    sa.UniqueConstraint("run_id", "identity"),
    sa.Index("tasks_by_run_id", "run_id", "id"),
    sa.Index("tasks_in_turn", "run_id", "status", "blocked", "stage", sa.desc("priority"), "id"),
    sparse_index("tasks", "lease_id"),
    sparse_index("tasks", "job"),
    sparse_index("tasks", "deadline"),
    sparse_index("tasks", "run_id", "requeued"),
    sparse_index("tasks", "input_set"),
    sparse_index("tasks", "run_id", "status", "needs"),
    sa.Index("tasks_unprojected", "run_id", "id", sqlite_where=UNPROJECTED, postgresql_where=UNPROJECTED),
    sqlite_autoincrement=True,
)

_ON_POSTGRESQL = """
    -- It checks a foreign key with a query for each row, which is a third of the cost of adding one. Tasks are added
    -- and deleted only under their run's lock, and deleting a run deletes them first.
    ALTER TABLE tasks DROP CONSTRAINT tasks_run_id_fk;
    -- Only a row's old versions have its key, and those are soon removed. Merging them first slows every update.
    ALTER INDEX tasks_pk SET (deduplicate_items = off);
    ALTER INDEX tasks_run_id_identity_uq SET (deduplicate_items = off);
    ALTER INDEX tasks_by_run_id SET (deduplicate_items = off)"""
sa.event.listen(tasks, "after_create", sa.DDL(_ON_POSTGRESQL).execute_if(dialect="postgresql"))  # type: ignore[no-untyped-call]

# One `after`, shared by all the tasks of a pool that were submitted with it.
input_sets = sa.Table(
    "input_sets",
    metadata,
    required("id", Whole, primary_key=True),
    belongs_to("run_id", "runs.id"),
    required("digest", sa.Text),  # of its inputs' ids, in order
    required("state", sa.Integer),  # the worst of its inputs'
    sa.UniqueConstraint("run_id", "digest"),
    sqlite_autoincrement=True,
)

inputs = sa.Table(
    "inputs",
    metadata,
    belongs_to("set_id", "input_sets.id", primary_key=True),
    required("position", sa.Integer, primary_key=True),
    required("task_id", Whole),  # no foreign key, since the row outlives a task that is removed
    required("pool_id", Whole),  # that task's
    required("state", sa.Integer),  # from `messages.READY` to `messages.REMOVED`
    sa.Index("inputs_by_task_id", "task_id"),
    sa.Index("inputs_by_state", "set_id", "state", "position"),
)

# What a live worker has in all. It says so once it has met a task with needs.
offers = sa.Table(
    "offers",
    metadata,
    belongs_to("run_id", "runs.id", primary_key=True),
    belongs_to("lease_id", "leases.id", sa.Text, primary_key=True),
    required("amounts", sa.Text),  # as `needs.as_text` writes them
    sa.Index("offers_by_lease_id", "lease_id"),
)

# An edit of many tasks, until its caller has heard the count.
sweeps = sa.Table(
    "sweeps",
    metadata,
    belongs_to("run_id", "runs.id", primary_key=True),
    required("id", sa.Text, primary_key=True),  # that of the call
    required("edit", sa.Text),
    required("request", sa.LargeBinary),
    required("reached", Whole),  # the highest id that it has dealt with
    required("last", Whole),  # the newest task's, when it began
    required("edited", Whole),
    sa.Column("attended", sa.Double),  # when its caller last took it further; null once it is complete
    sparse_index("sweeps", "attended"),
)

# A submission of several parts, until the last has been added or dropped.
submissions = sa.Table(
    "submissions",
    metadata,
    required("id", sa.Text, primary_key=True),
    required("run", sa.Text),  # a name, since the commit may be what creates the run
    sa.Column("lease_id", sa.Text, sa.ForeignKey("leases.id", ondelete="SET NULL")),  # null once it is abandoned
    sa.Column("run_id", Whole, sa.ForeignKey("runs.id", ondelete="SET NULL")),  # set by the commit
    sa.Column("terms", sa.Text),  # as JSON, set by the commit
    sa.Column("input_set", Whole),  # set by the commit
)

submission_parts = sa.Table(
    "submission_parts",
    metadata,
    belongs_to("submission_id", "submissions.id", sa.Text, primary_key=True),
    required("position", sa.Integer, primary_key=True),
    required("size", sa.Integer),  # in tasks
    required("tasks", sa.LargeBinary),
)

# Keeps the collector from the large definitions of staged tasks.
submission_blobs = sa.Table(
    "submission_blobs",
    metadata,
    required("blob_key", sa.Text, sa.ForeignKey("blobs.key"), primary_key=True),
    belongs_to("submission_id", "submissions.id", sa.Text, primary_key=True),
)

# The attempts that came to nothing. The latest attempt is described by the task's own row.
setbacks = sa.Table(
    "setbacks",
    metadata,
    belongs_to("task_id", "tasks.id", primary_key=True),
    required("attempt", sa.Integer, primary_key=True),
    sa.Column("worker", sa.Text),
    sa.Column("started", sa.Double),
    required("finished", sa.Double),
    required("error", sa.Text),
    sa.Column("code", sa.Text),
)

logs = sa.Table(
    "logs",
    metadata,
    belongs_to("task_id", "tasks.id", primary_key=True),
    required("attempt", sa.Integer, primary_key=True),
    required("end_position", Whole, primary_key=True),
    required("data", sa.LargeBinary),
)

# A job's row outlives its task and its run, until someone has made sure that the job is gone.
jobs = sa.Table(
    "jobs",
    metadata,
    required("name", sa.Text, primary_key=True),
    required("run", sa.Text),
    required("launcher", sa.Text),  # its settings, as JSON
    required("place", sa.Text),  # where it can be adopted from
    sa.Column("bookmark", sa.LargeBinary),  # how far its log has been read
    sa.Column("note", sa.Text),  # why it is not running yet
)

# The task inside which a run was created. By name, since it is noted just before the run exists.
origins = sa.Table(
    "origins",
    metadata,
    required("run", sa.Text, primary_key=True),
    belongs_to("task_id", "tasks.id"),
    sa.Index("origins_by_task_id", "task_id"),
)
