-- Written by tools/dump_blank.py.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0024');
CREATE TABLE blobs (
	"key" TEXT NOT NULL, 
	run TEXT NOT NULL, 
	uploader TEXT NOT NULL, 
	sealed INTEGER NOT NULL, 
	doomed INTEGER NOT NULL, 
	unused_since DOUBLE, 
	CONSTRAINT blobs_pk PRIMARY KEY ("key")
);
CREATE TABLE cluster_checkpoints (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_id INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	state BLOB, 
	state_blob TEXT, 
	CONSTRAINT cluster_checkpoints_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT cluster_checkpoints_state_blob_fk FOREIGN KEY(state_blob) REFERENCES blobs ("key")
);
CREATE TABLE cluster_datasets (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_id INTEGER NOT NULL, 
	checkpoint_id INTEGER, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	spec TEXT NOT NULL, 
	snapshot_id INTEGER, 
	owners BLOB, 
	owners_blob TEXT, 
	CONSTRAINT cluster_datasets_checkpoint_id_fk FOREIGN KEY(checkpoint_id) REFERENCES cluster_checkpoints (id) ON DELETE CASCADE, 
	CONSTRAINT cluster_datasets_owners_blob_fk FOREIGN KEY(owners_blob) REFERENCES blobs ("key"), 
	CONSTRAINT cluster_datasets_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE cluster_keys (
	run_id INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	CONSTRAINT cluster_keys_pk PRIMARY KEY (run_id, digest), 
	CONSTRAINT cluster_keys_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE cluster_parts (
	snapshot_id INTEGER NOT NULL, 
	rank INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	contents BLOB, 
	contents_blob TEXT, 
	CONSTRAINT cluster_parts_pk PRIMARY KEY (snapshot_id, rank, number), 
	CONSTRAINT cluster_parts_contents_blob_fk FOREIGN KEY(contents_blob) REFERENCES blobs ("key"), 
	CONSTRAINT cluster_parts_snapshot_id_fk FOREIGN KEY(snapshot_id) REFERENCES cluster_snapshots (id) ON DELETE CASCADE
);
CREATE TABLE cluster_shards (
	run_id INTEGER NOT NULL, 
	rank INTEGER NOT NULL, 
	launch INTEGER NOT NULL, 
	fence INTEGER NOT NULL, 
	lease_id TEXT, 
	attendee TEXT, 
	store TEXT, 
	traffic TEXT, life TEXT, 
	CONSTRAINT cluster_shards_pk PRIMARY KEY (run_id, rank), 
	CONSTRAINT cluster_shards_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE cluster_snapshots (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_id INTEGER NOT NULL, 
	shards INTEGER NOT NULL, 
	lease_id TEXT, 
	CONSTRAINT cluster_snapshots_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_bases (
	run_id INTEGER NOT NULL, 
	entries BLOB, 
	entries_blob TEXT, 
	digests BLOB, 
	digests_blob TEXT, 
	CONSTRAINT exchange_bases_pk PRIMARY KEY (run_id), 
	CONSTRAINT exchange_bases_digests_blob_fk FOREIGN KEY(digests_blob) REFERENCES blobs ("key"), 
	CONSTRAINT exchange_bases_entries_blob_fk FOREIGN KEY(entries_blob) REFERENCES blobs ("key"), 
	CONSTRAINT exchange_bases_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_batches (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_id INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	lease_id TEXT, 
	CONSTRAINT exchange_batches_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_checkpoints (
	run_id INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	checkpoint BLOB, 
	checkpoint_blob TEXT, 
	CONSTRAINT exchange_checkpoints_pk PRIMARY KEY (run_id), 
	CONSTRAINT exchange_checkpoints_checkpoint_blob_fk FOREIGN KEY(checkpoint_blob) REFERENCES blobs ("key"), 
	CONSTRAINT exchange_checkpoints_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_chunks (
	run_id INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	spans BLOB NOT NULL, 
	data BLOB, 
	data_blob TEXT, 
	CONSTRAINT exchange_chunks_pk PRIMARY KEY (run_id, stop), 
	CONSTRAINT exchange_chunks_data_blob_fk FOREIGN KEY(data_blob) REFERENCES blobs ("key"), 
	CONSTRAINT exchange_chunks_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_learners (
	lease_id TEXT NOT NULL, 
	run_id INTEGER NOT NULL, 
	lapsed_at INTEGER, 
	CONSTRAINT exchange_learners_pk PRIMARY KEY (lease_id, run_id), 
	CONSTRAINT exchange_learners_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_ledgers (
	run_id INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	basis INTEGER NOT NULL, 
	batches INTEGER NOT NULL, 
	outdated INTEGER NOT NULL, 
	submitted INTEGER NOT NULL, 
	buffered INTEGER NOT NULL, 
	held INTEGER NOT NULL, 
	consumed INTEGER NOT NULL, 
	dropped INTEGER NOT NULL, 
	staleness DOUBLE, 
	inflow DOUBLE NOT NULL, 
	first_submitted DOUBLE, 
	last_submitted DOUBLE, 
	CONSTRAINT exchange_ledgers_pk PRIMARY KEY (run_id), 
	CONSTRAINT exchange_ledgers_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_members (
	run_id INTEGER NOT NULL, 
	lease_id TEXT NOT NULL, 
	part TEXT NOT NULL, 
	min_items INTEGER NOT NULL, 
	CONSTRAINT exchange_members_pk PRIMARY KEY (run_id, lease_id, part), 
	CONSTRAINT exchange_members_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_parcels (
	run_id INTEGER NOT NULL, 
	place INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	skipped INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	basis INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	batch INTEGER, 
	items BLOB, 
	items_blob TEXT, 
	CONSTRAINT exchange_parcels_pk PRIMARY KEY (run_id, place), 
	CONSTRAINT exchange_parcels_items_blob_fk FOREIGN KEY(items_blob) REFERENCES blobs ("key"), 
	CONSTRAINT exchange_parcels_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_pins (
	run_id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	CONSTRAINT exchange_pins_pk PRIMARY KEY (run_id, name), 
	CONSTRAINT exchange_pins_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_priorities (
	run_id INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	sampled INTEGER NOT NULL, 
	highest DOUBLE NOT NULL, 
	data BLOB, 
	data_blob TEXT, 
	CONSTRAINT exchange_priorities_pk PRIMARY KEY (run_id, version), 
	CONSTRAINT exchange_priorities_data_blob_fk FOREIGN KEY(data_blob) REFERENCES blobs ("key"), 
	CONSTRAINT exchange_priorities_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_replays (
	run_id INTEGER NOT NULL, 
	columns TEXT NOT NULL, 
	epoch INTEGER NOT NULL, 
	sampled INTEGER NOT NULL, 
	CONSTRAINT exchange_replays_pk PRIMARY KEY (run_id), 
	CONSTRAINT exchange_replays_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE exchange_versions (
	run_id INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	basis INTEGER NOT NULL, 
	published DOUBLE NOT NULL, 
	weights BLOB, 
	weights_blob TEXT, 
	meta BLOB, 
	meta_blob TEXT, publisher TEXT, 
	CONSTRAINT exchange_versions_pk PRIMARY KEY (run_id, version), 
	CONSTRAINT exchange_versions_meta_blob_fk FOREIGN KEY(meta_blob) REFERENCES blobs ("key"), 
	CONSTRAINT exchange_versions_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT exchange_versions_weights_blob_fk FOREIGN KEY(weights_blob) REFERENCES blobs ("key")
);
CREATE TABLE federation_assignments (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_id INTEGER NOT NULL, 
	round INTEGER NOT NULL, 
	draw INTEGER NOT NULL, 
	task TEXT NOT NULL, 
	client TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	asked DOUBLE NOT NULL, 
	answered DOUBLE, 
	base INTEGER, 
	samples INTEGER, 
	metrics BLOB, 
	seconds DOUBLE, 
	bytes_up INTEGER, 
	bytes_down INTEGER, 
	error TEXT, 
	upload BLOB, 
	upload_blob TEXT, sums BLOB, kept INTEGER, 
	CONSTRAINT federation_assignments_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT federation_assignments_upload_blob_fk FOREIGN KEY(upload_blob) REFERENCES blobs ("key")
);
CREATE TABLE federation_bases (
	run_id INTEGER NOT NULL, 
	base BLOB, 
	base_blob TEXT, 
	CONSTRAINT federation_bases_pk PRIMARY KEY (run_id), 
	CONSTRAINT federation_bases_base_blob_fk FOREIGN KEY(base_blob) REFERENCES blobs ("key"), 
	CONSTRAINT federation_bases_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE federation_clients (
	run_id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	seat TEXT NOT NULL, 
	lease_id TEXT, 
	period DOUBLE NOT NULL, 
	eligible INTEGER NOT NULL, 
	evaluates INTEGER NOT NULL, 
	simulated INTEGER NOT NULL, 
	CONSTRAINT federation_clients_pk PRIMARY KEY (run_id, name), 
	CONSTRAINT federation_clients_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE federation_revisions (
	run_id INTEGER NOT NULL, 
	since INTEGER NOT NULL, 
	settings TEXT NOT NULL, 
	config BLOB NOT NULL, 
	CONSTRAINT federation_revisions_pk PRIMARY KEY (run_id, since), 
	CONSTRAINT federation_revisions_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE federation_rounds (
	run_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	draws INTEGER NOT NULL, 
	opened DOUBLE NOT NULL, 
	finished DOUBLE, 
	model BLOB, 
	model_blob TEXT, epsilon DOUBLE, sums BLOB, absent TEXT, 
	CONSTRAINT federation_rounds_pk PRIMARY KEY (run_id, number), 
	CONSTRAINT federation_rounds_model_blob_fk FOREIGN KEY(model_blob) REFERENCES blobs ("key"), 
	CONSTRAINT federation_rounds_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE federations (
	run_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	task TEXT NOT NULL, 
	phase TEXT NOT NULL, 
	draw INTEGER NOT NULL, 
	turn INTEGER NOT NULL, 
	setbacks INTEGER NOT NULL, 
	failure TEXT, 
	opened DOUBLE, 
	due DOUBLE, 
	period DOUBLE, 
	checked DOUBLE, 
	config BLOB NOT NULL, 
	memory BLOB, 
	memory_blob TEXT, absent TEXT, revised INTEGER, best_round INTEGER, best_value DOUBLE, no_better INTEGER, last_round INTEGER, rewound INTEGER, code_settings TEXT, 
	CONSTRAINT federations_pk PRIMARY KEY (run_id), 
	CONSTRAINT federations_memory_blob_fk FOREIGN KEY(memory_blob) REFERENCES blobs ("key"), 
	CONSTRAINT federations_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE group_checkpoints (
	run_id INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	checkpoint BLOB, 
	checkpoint_blob TEXT, 
	CONSTRAINT group_checkpoints_pk PRIMARY KEY (run_id), 
	CONSTRAINT group_checkpoints_checkpoint_blob_fk FOREIGN KEY(checkpoint_blob) REFERENCES blobs ("key"), 
	CONSTRAINT group_checkpoints_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE group_contributions (
	run_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	rank INTEGER NOT NULL, 
	value BLOB, 
	value_blob TEXT, 
	CONSTRAINT group_contributions_pk PRIMARY KEY (run_id, step, rank), 
	CONSTRAINT group_contributions_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT group_contributions_value_blob_fk FOREIGN KEY(value_blob) REFERENCES blobs ("key")
);
CREATE TABLE group_generations (
	run_id INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	passed INTEGER NOT NULL, 
	call TEXT, regrouped INTEGER DEFAULT 0 NOT NULL, due DOUBLE, 
	CONSTRAINT group_generations_pk PRIMARY KEY (run_id), 
	CONSTRAINT group_generations_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE group_members (
	run_id INTEGER NOT NULL, 
	ticket TEXT NOT NULL, 
	thread TEXT NOT NULL, 
	lease_id TEXT, 
	host TEXT NOT NULL, 
	joined INTEGER NOT NULL, 
	company INTEGER NOT NULL, 
	rank INTEGER, 
	arrived INTEGER NOT NULL, 
	departed INTEGER, 
	death TEXT, since DOUBLE DEFAULT 0 NOT NULL, alarmed DOUBLE, 
	CONSTRAINT group_members_pk PRIMARY KEY (run_id, ticket), 
	CONSTRAINT group_members_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE input_sets (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_id INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	state INTEGER NOT NULL, 
	CONSTRAINT input_sets_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT input_sets_run_id_digest_uq UNIQUE (run_id, digest)
);
CREATE TABLE inputs (
	set_id INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	task_id INTEGER NOT NULL, 
	pool_id INTEGER NOT NULL, 
	state INTEGER NOT NULL, 
	CONSTRAINT inputs_pk PRIMARY KEY (set_id, position), 
	CONSTRAINT inputs_set_id_fk FOREIGN KEY(set_id) REFERENCES input_sets (id) ON DELETE CASCADE
);
CREATE TABLE jobs (
	name TEXT NOT NULL, 
	run TEXT NOT NULL, 
	launcher TEXT NOT NULL, 
	place TEXT NOT NULL, 
	bookmark BLOB, 
	note TEXT, 
	CONSTRAINT jobs_pk PRIMARY KEY (name)
);
CREATE TABLE leases (
	id TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	period DOUBLE NOT NULL, 
	expires DOUBLE NOT NULL, opened DOUBLE DEFAULT 0 NOT NULL, 
	CONSTRAINT leases_pk PRIMARY KEY (id)
);
CREATE TABLE logs (
	task_id INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	end_position INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	CONSTRAINT logs_pk PRIMARY KEY (task_id, attempt, end_position), 
	CONSTRAINT logs_task_id_fk FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE
);
CREATE TABLE metrics (
	run_id INTEGER NOT NULL, 
	subject TEXT NOT NULL, 
	step INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	value DOUBLE, 
	attempt INTEGER NOT NULL, 
	time DOUBLE NOT NULL, stage TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT metrics_pk PRIMARY KEY (run_id, subject, step, name), 
	CONSTRAINT metrics_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
)
 WITHOUT ROWID

;
CREATE TABLE notices (
	run_id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	text TEXT NOT NULL, 
	logged INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	CONSTRAINT notices_pk PRIMARY KEY (run_id, "key"), 
	CONSTRAINT notices_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE offers (
	run_id INTEGER NOT NULL, 
	lease_id TEXT NOT NULL, 
	amounts TEXT NOT NULL, 
	CONSTRAINT offers_pk PRIMARY KEY (run_id, lease_id), 
	CONSTRAINT offers_lease_id_fk FOREIGN KEY(lease_id) REFERENCES leases (id) ON DELETE CASCADE, 
	CONSTRAINT offers_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE origins (
	run TEXT NOT NULL, 
	task_id INTEGER NOT NULL, 
	CONSTRAINT origins_pk PRIMARY KEY (run), 
	CONSTRAINT origins_task_id_fk FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE
);
CREATE TABLE pins (
	id TEXT NOT NULL, 
	lease_id TEXT NOT NULL, 
	blob_key TEXT NOT NULL, 
	CONSTRAINT pins_pk PRIMARY KEY (id), 
	CONSTRAINT pins_blob_key_fk FOREIGN KEY(blob_key) REFERENCES blobs ("key"), 
	CONSTRAINT pins_lease_id_fk FOREIGN KEY(lease_id) REFERENCES leases (id) ON DELETE CASCADE
);
CREATE TABLE repeats (
	task_id INTEGER NOT NULL, 
	run_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	turn INTEGER NOT NULL, 
	params TEXT NOT NULL, 
	budget DOUBLE, 
	spec_revision INTEGER NOT NULL, 
	wanted INTEGER NOT NULL, 
	CONSTRAINT repeats_pk PRIMARY KEY (task_id), 
	CONSTRAINT repeats_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT repeats_task_id_fk FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE, 
	CONSTRAINT repeats_run_id_number_turn_uq UNIQUE (run_id, number, turn)
);
CREATE TABLE requests (
	id TEXT NOT NULL, 
	issued INTEGER NOT NULL, 
	caller TEXT NOT NULL, 
	operation TEXT NOT NULL, 
	reply BLOB, 
	CONSTRAINT requests_pk PRIMARY KEY (id)
);
CREATE TABLE run_folders (
	run_id INTEGER NOT NULL, 
	host TEXT NOT NULL, 
	path TEXT NOT NULL, 
	CONSTRAINT run_folders_pk PRIMARY KEY (run_id, host, path), 
	CONSTRAINT run_folders_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	settings TEXT NOT NULL, 
	stopped INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	created DOUBLE NOT NULL, lock_group INTEGER, 
	CONSTRAINT runs_name_uq UNIQUE (name)
);
CREATE TABLE setbacks (
	task_id INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	worker TEXT, 
	started DOUBLE, 
	finished DOUBLE NOT NULL, 
	error TEXT NOT NULL, code TEXT, 
	CONSTRAINT setbacks_pk PRIMARY KEY (task_id, attempt), 
	CONSTRAINT setbacks_task_id_fk FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE
);
CREATE TABLE skipped_ids (
	table_name TEXT NOT NULL, 
	"after" INTEGER NOT NULL, 
	leap INTEGER NOT NULL, 
	CONSTRAINT skipped_ids_pk PRIMARY KEY (table_name, "after")
);
CREATE TABLE studies (
	run_id INTEGER NOT NULL, 
	spec TEXT NOT NULL, 
	edition INTEGER NOT NULL, 
	seed INTEGER NOT NULL, 
	detached INTEGER NOT NULL, 
	created INTEGER NOT NULL, 
	points INTEGER, 
	at_goal INTEGER, 
	paused TEXT, spec_revision INTEGER DEFAULT 1 NOT NULL, added INTEGER DEFAULT 0 NOT NULL, attributes TEXT, first_seed INTEGER, 
	CONSTRAINT studies_pk PRIMARY KEY (run_id), 
	CONSTRAINT studies_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE study_revisions (
	run_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	changes TEXT NOT NULL, 
	replaced TEXT NOT NULL, 
	CONSTRAINT study_revisions_pk PRIMARY KEY (run_id, number), 
	CONSTRAINT study_revisions_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE submission_blobs (
	blob_key TEXT NOT NULL, 
	submission_id TEXT NOT NULL, 
	CONSTRAINT submission_blobs_pk PRIMARY KEY (blob_key, submission_id), 
	CONSTRAINT submission_blobs_blob_key_fk FOREIGN KEY(blob_key) REFERENCES blobs ("key"), 
	CONSTRAINT submission_blobs_submission_id_fk FOREIGN KEY(submission_id) REFERENCES submissions (id) ON DELETE CASCADE
);
CREATE TABLE submission_parts (
	submission_id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	tasks BLOB NOT NULL, 
	CONSTRAINT submission_parts_pk PRIMARY KEY (submission_id, position), 
	CONSTRAINT submission_parts_submission_id_fk FOREIGN KEY(submission_id) REFERENCES submissions (id) ON DELETE CASCADE
);
CREATE TABLE submissions (
	id TEXT NOT NULL, 
	run TEXT NOT NULL, 
	lease_id TEXT, 
	run_id INTEGER, 
	terms TEXT, input_set INTEGER, 
	CONSTRAINT submissions_pk PRIMARY KEY (id), 
	CONSTRAINT submissions_lease_id_fk FOREIGN KEY(lease_id) REFERENCES leases (id) ON DELETE SET NULL, 
	CONSTRAINT submissions_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE SET NULL
);
CREATE TABLE sweeps (
	run_id INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	edit TEXT NOT NULL, 
	request BLOB NOT NULL, 
	reached INTEGER NOT NULL, 
	last INTEGER NOT NULL, 
	edited INTEGER NOT NULL, 
	attended DOUBLE, 
	CONSTRAINT sweeps_pk PRIMARY KEY (run_id, id), 
	CONSTRAINT sweeps_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE tasks (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_id INTEGER NOT NULL, 
	identity TEXT NOT NULL, 
	status TEXT NOT NULL, 
	stage TEXT NOT NULL, 
	priority INTEGER NOT NULL, 
	retries INTEGER NOT NULL, 
	time_limit DOUBLE, 
	version TEXT, 
	attempts INTEGER DEFAULT 0 NOT NULL, 
	failures INTEGER DEFAULT 0 NOT NULL, 
	deaths INTEGER DEFAULT 0 NOT NULL, 
	fence INTEGER DEFAULT 0 NOT NULL, 
	batched INTEGER DEFAULT 0 NOT NULL, 
	generation INTEGER DEFAULT 0 NOT NULL, 
	lease_id TEXT, 
	worker TEXT, 
	job TEXT, 
	deadline DOUBLE, 
	submitted DOUBLE NOT NULL, 
	started DOUBLE, 
	finished DOUBLE, 
	error TEXT, 
	projection TEXT NOT NULL, 
	definition BLOB, 
	definition_blob TEXT, 
	result BLOB, 
	result_blob TEXT, 
	checkpoint BLOB, 
	checkpoint_blob TEXT, requeued INTEGER, input_set INTEGER, blocked INTEGER DEFAULT 0 NOT NULL, result_projection TEXT, code TEXT, needs TEXT, 
	CONSTRAINT tasks_checkpoint_blob_fk FOREIGN KEY(checkpoint_blob) REFERENCES blobs ("key"), 
	CONSTRAINT tasks_definition_blob_fk FOREIGN KEY(definition_blob) REFERENCES blobs ("key"), 
	CONSTRAINT tasks_result_blob_fk FOREIGN KEY(result_blob) REFERENCES blobs ("key"), 
	CONSTRAINT tasks_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT tasks_run_id_identity_uq UNIQUE (run_id, identity)
);
CREATE TABLE tokens (
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	only_run TEXT, 
	client TEXT, 
	created DOUBLE NOT NULL, 
	revoked DOUBLE, other_runs TEXT, 
	CONSTRAINT tokens_pk PRIMARY KEY (digest), 
	CONSTRAINT tokens_name_uq UNIQUE (name)
);
CREATE TABLE trials (
	task_id INTEGER NOT NULL, 
	run_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	params TEXT NOT NULL, 
	parent INTEGER, 
	budget DOUBLE, 
	notes TEXT, 
	metrics TEXT, 
	score DOUBLE, 
	stopped TEXT, spec_revision INTEGER DEFAULT 1 NOT NULL, added INTEGER DEFAULT 0 NOT NULL, excluded TEXT, annotations TEXT, violations TEXT, 
	CONSTRAINT trials_pk PRIMARY KEY (task_id), 
	CONSTRAINT trials_run_id_fk FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT trials_task_id_fk FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE, 
	CONSTRAINT trials_run_id_number_uq UNIQUE (run_id, number)
);
CREATE TABLE upkeep (
	id TEXT NOT NULL, 
	checked DOUBLE NOT NULL, 
	prune_at DOUBLE NOT NULL, 
	forgotten_before DOUBLE NOT NULL, 
	blob_location TEXT, 
	blob_label TEXT, backed_up DOUBLE, 
	CONSTRAINT upkeep_pk PRIMARY KEY (id)
);
INSERT INTO "upkeep" VALUES('',0.0,0.0,0.0,NULL,NULL,NULL);
CREATE INDEX requests_by_issued ON requests (issued);
CREATE INDEX pins_by_blob_key ON pins (blob_key);
CREATE INDEX pins_by_lease_id ON pins (lease_id);
CREATE INDEX tasks_by_checkpoint_blob ON tasks (checkpoint_blob) WHERE checkpoint_blob IS NOT NULL;
CREATE INDEX tasks_by_deadline ON tasks (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX tasks_by_definition_blob ON tasks (definition_blob) WHERE definition_blob IS NOT NULL;
CREATE INDEX tasks_by_job ON tasks (job) WHERE job IS NOT NULL;
CREATE INDEX tasks_by_lease_id ON tasks (lease_id) WHERE lease_id IS NOT NULL;
CREATE INDEX tasks_by_result_blob ON tasks (result_blob) WHERE result_blob IS NOT NULL;
CREATE INDEX tasks_by_run_id ON tasks (run_id, id);
CREATE INDEX trials_by_revision ON trials (run_id, revision);
CREATE INDEX trials_by_score ON trials (run_id, score) WHERE score IS NOT NULL;
CREATE INDEX exchange_batches_by_lease_id ON exchange_batches (lease_id) WHERE lease_id IS NOT NULL;
CREATE INDEX exchange_checkpoints_by_checkpoint_blob ON exchange_checkpoints (checkpoint_blob) WHERE checkpoint_blob IS NOT NULL;
CREATE INDEX exchange_parcels_by_items_blob ON exchange_parcels (items_blob) WHERE items_blob IS NOT NULL;
CREATE INDEX exchange_versions_by_meta_blob ON exchange_versions (meta_blob) WHERE meta_blob IS NOT NULL;
CREATE INDEX exchange_versions_by_weights_blob ON exchange_versions (weights_blob) WHERE weights_blob IS NOT NULL;
CREATE INDEX group_contributions_by_value_blob ON group_contributions (value_blob) WHERE value_blob IS NOT NULL;
CREATE INDEX group_members_by_lease_id ON group_members (lease_id) WHERE lease_id IS NOT NULL;
CREATE INDEX origins_by_task_id ON origins (task_id);
CREATE INDEX federation_assignments_by_round ON federation_assignments (run_id, round, draw, task);
CREATE INDEX federation_assignments_by_upload_blob ON federation_assignments (upload_blob) WHERE upload_blob IS NOT NULL;
CREATE INDEX federation_clients_by_lease_id ON federation_clients (lease_id) WHERE lease_id IS NOT NULL;
CREATE INDEX federation_clients_by_seat ON federation_clients (run_id, seat);
CREATE INDEX federation_rounds_by_model_blob ON federation_rounds (model_blob) WHERE model_blob IS NOT NULL;
CREATE INDEX federations_by_due ON federations (due) WHERE due IS NOT NULL;
CREATE INDEX federations_by_memory_blob ON federations (memory_blob) WHERE memory_blob IS NOT NULL;
CREATE INDEX cluster_checkpoints_by_state_blob ON cluster_checkpoints (state_blob) WHERE state_blob IS NOT NULL;
CREATE INDEX cluster_shards_by_lease_id ON cluster_shards (lease_id) WHERE lease_id IS NOT NULL;
CREATE INDEX cluster_snapshots_by_lease_id ON cluster_snapshots (lease_id) WHERE lease_id IS NOT NULL;
CREATE INDEX cluster_datasets_by_owners_blob ON cluster_datasets (owners_blob) WHERE owners_blob IS NOT NULL;
CREATE INDEX cluster_datasets_by_run_id ON cluster_datasets (run_id, checkpoint_id);
CREATE INDEX cluster_parts_by_contents_blob ON cluster_parts (contents_blob) WHERE contents_blob IS NOT NULL;
CREATE INDEX exchange_parcels_by_batch ON exchange_parcels (run_id, batch, place) WHERE batch IS NOT NULL;
CREATE INDEX federation_assignments_by_run_id ON federation_assignments (run_id, id);
CREATE INDEX federation_assignments_by_client ON federation_assignments (run_id, outcome, client, id);
CREATE INDEX federation_assignments_in_turn ON federation_assignments (run_id, outcome, id);
CREATE INDEX sweeps_by_attended ON sweeps (attended) WHERE attended IS NOT NULL;
CREATE INDEX tasks_by_requeued ON tasks (run_id, requeued) WHERE requeued IS NOT NULL;
CREATE INDEX inputs_by_state ON inputs (set_id, state, position);
CREATE INDEX inputs_by_task_id ON inputs (task_id);
CREATE INDEX tasks_by_input_set ON tasks (input_set) WHERE input_set IS NOT NULL;
CREATE INDEX tasks_unprojected ON tasks (run_id, id) WHERE result IS NOT NULL AND result_projection IS NULL;
CREATE INDEX tasks_in_turn ON tasks (run_id, status, blocked, stage, priority DESC, id);
CREATE INDEX offers_by_lease_id ON offers (lease_id);
CREATE INDEX tasks_by_needs ON tasks (run_id, status, needs) WHERE needs IS NOT NULL;
CREATE INDEX federation_bases_by_base_blob ON federation_bases (base_blob) WHERE base_blob IS NOT NULL;
CREATE INDEX group_checkpoints_by_checkpoint_blob ON group_checkpoints (checkpoint_blob) WHERE checkpoint_blob IS NOT NULL;
CREATE INDEX exchange_bases_by_digests_blob ON exchange_bases (digests_blob) WHERE digests_blob IS NOT NULL;
CREATE INDEX exchange_bases_by_entries_blob ON exchange_bases (entries_blob) WHERE entries_blob IS NOT NULL;
CREATE INDEX exchange_versions_kept ON exchange_versions (run_id, version) WHERE weights IS NOT NULL;
CREATE INDEX exchange_chunks_by_data_blob ON exchange_chunks (data_blob) WHERE data_blob IS NOT NULL;
CREATE INDEX exchange_priorities_by_data_blob ON exchange_priorities (data_blob) WHERE data_blob IS NOT NULL;
DELETE FROM "sqlite_sequence";
COMMIT;
