-- Times are Unix nanoseconds. Bodies are JSON, and are masked.
CREATE TABLE file (
  digest_key BLOB NOT NULL,
  -- See clock in retention.go.
  last_commit INTEGER NOT NULL DEFAULT 0,
  last_step INTEGER NOT NULL DEFAULT 0,
  trusted INTEGER NOT NULL DEFAULT 0,
  -- The time of the newest change that was dropped.
  dropped_until INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE zones (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition)
) WITHOUT ROWID;

-- The last catalog. Kind is 'node', 'service' or the kind of a config entry.
CREATE TABLE objects (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  fingerprint INTEGER NOT NULL, seals TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, kind, name)
);
-- Lets a run read every fingerprint and no body.
CREATE INDEX objects_fingerprints ON objects (datacenter, partition, namespace, kind, name, fingerprint);

-- Keyed digests of the values and fields that specs have marked as sensitive.
CREATE TABLE marks (seal INTEGER PRIMARY KEY);

CREATE TABLE critical (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, node TEXT NOT NULL, id TEXT NOT NULL,
  create_index INTEGER NOT NULL, since INTEGER NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, node, id)
) WITHOUT ROWID;

-- Service and node are in lower case. Class is 1 for a gap and 2 for the removal of a node.
CREATE TABLE changes (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  at INTEGER NOT NULL, class INTEGER NOT NULL, service TEXT NOT NULL, node TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX changes_at ON changes (at);
CREATE INDEX changes_service ON changes (service, at);
CREATE INDEX changes_node ON changes (node, at);
CREATE INDEX changes_class ON changes (class, at) WHERE class > 0;

CREATE TABLE looks (began INTEGER PRIMARY KEY, ended INTEGER NOT NULL);
CREATE INDEX looks_ended ON looks (ended);

CREATE TABLE audits (audit TEXT PRIMARY KEY, last_run INTEGER NOT NULL) WITHOUT ROWID;

-- One row for each life of a finding. A last_seen of 0 stands for its audit's last_run,
-- so a finding that merely lasts is not written again. A resolved_at of 0 means open.
CREATE TABLE findings (
  audit TEXT NOT NULL, id TEXT NOT NULL, service TEXT NOT NULL,
  first_seen INTEGER NOT NULL, last_seen INTEGER NOT NULL, resolved_at INTEGER NOT NULL, body TEXT NOT NULL
);
CREATE UNIQUE INDEX findings_open ON findings (audit, id) WHERE resolved_at = 0;
CREATE INDEX findings_resolved ON findings (resolved_at) WHERE resolved_at > 0;
CREATE INDEX findings_service ON findings (service);

CREATE TABLE jobs (audit TEXT NOT NULL, job TEXT NOT NULL, PRIMARY KEY (audit, job)) WITHOUT ROWID;

CREATE TABLE ledgers (
  audit TEXT NOT NULL, destination TEXT NOT NULL, body BLOB NOT NULL,
  PRIMARY KEY (audit, destination)
);
