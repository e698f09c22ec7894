-- Waivers that people add while the auditor runs. Every audit in the file obeys them. One that has ended stays as history.
CREATE TABLE silences (
  id TEXT PRIMARY KEY, selector TEXT NOT NULL, reason TEXT NOT NULL, began INTEGER NOT NULL, ends INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX silences_ends ON silences (ends);

-- The owner that each service last named, so that it is known after the service has gone. A gone_at of 0 means that it is there.
CREATE TABLE owners (
  audit TEXT NOT NULL, datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, service TEXT NOT NULL,
  owner TEXT NOT NULL, gone_at INTEGER NOT NULL,
  PRIMARY KEY (audit, datacenter, partition, namespace, service)
) WITHOUT ROWID;
