"""What exchanges add to a workspace."""

from covey.core import leases, restores
from covey.core.operations import Feature, Transaction
from covey.exchanges.ops import buffer as buffer_ops
from covey.exchanges.ops import frozen as frozen_ops
from covey.exchanges.ops import learners, members, state, views
from covey.exchanges.ops import replay as replay_ops
from covey.exchanges.ops import versions as versions_ops
from covey.exchanges.ops.state import KIND


def _after_lapse(tx: Transaction, lapsed: leases.Lapsed) -> None:
    buffer_ops.release_lapsed(tx, lapsed)
    learners.note_lapse(tx, lapsed)


def _after_restore(tx: Transaction, restored: restores.Restored) -> None:
    buffer_ops.end_batches(tx, restored)
    replay_ops.end_copies(tx, restored)
    learners.note_restore(tx)


EXCHANGES = Feature(
    tables="covey.exchanges.schema",
    operations=[state, versions_ops, frozen_ops, buffer_ops, replay_ops, members],
    kinds={KIND: views.progress},
    listeners={restores.Restored: _after_restore, leases.Lapsed: _after_lapse},
    large_tables={"exchange_chunks": "stop"},
    blob_columns=[
        "exchange_versions.weights_blob",
        "exchange_versions.meta_blob",
        "exchange_bases.entries_blob",
        "exchange_bases.digests_blob",
        "exchange_checkpoints.checkpoint_blob",
        "exchange_parcels.items_blob",
        "exchange_chunks.data_blob",
        "exchange_priorities.data_blob",
    ],
)
