-- A finding that has not lasted yet has a row with the status pending. It is deleted if it never opens.
CREATE INDEX findings_pending ON findings (audit) WHERE status = 'pending';

-- An open finding's fault is as old as the finding, and its hold has run since it was last raised.
UPDATE findings SET body = json_set(body, '$.since', strftime('%Y-%m-%dT%H:%M:%fZ', first_seen / 1e9, 'unixepoch'))
WHERE closed_at = 0 AND json_valid(body);
UPDATE findings SET tracking = json_set(tracking, '$.severe_since', json_array(
  body ->> 'since', body ->> 'since', coalesce(tracking ->> 'active_since', body ->> 'since')
)) WHERE closed_at = 0 AND json_valid(body);

-- The kind and namespace of a live Kubernetes resource were only in its source, as "Kubernetes KIND NAMESPACE/NAME".
UPDATE findings SET tracking = json_set(tracking, '$.objects', json((
  SELECT json_group_array(json_object('kind', kind, 'namespace', substr(name, 1, instr(name, '/') - 1))) FROM (
    SELECT substr(rest, 1, instr(rest, ' ') - 1) AS kind, substr(rest, instr(rest, ' ') + 1) AS name FROM (
      SELECT substr(source, length('Kubernetes ') + 1) AS rest FROM (
        SELECT body ->> '$.source.file' AS source UNION SELECT value FROM json_each(tracking, '$.spec_files')
      ) WHERE source GLOB 'Kubernetes * *'
    )
  )
))) WHERE closed_at = 0 AND json_valid(body) AND (instr(body, '"Kubernetes ') OR instr(tracking, '"Kubernetes '));

-- Who was told of which finding, and when.
CREATE TABLE told (audit TEXT NOT NULL, finding TEXT NOT NULL, at INTEGER NOT NULL, receiver TEXT NOT NULL, what TEXT NOT NULL);
CREATE INDEX told_finding ON told (finding, at);
CREATE INDEX told_at ON told (at);

-- A history is what is recorded of one cluster, as one kind of token sees it. Reader is empty for that of the tokens which
-- see everything, the key of an audit whose token sees less, or '?' until a run claims it. Token is a keyed digest of the last one.
CREATE TABLE histories (
  id INTEGER PRIMARY KEY, reader TEXT NOT NULL, token INTEGER NOT NULL DEFAULT 0,
  address TEXT NOT NULL DEFAULT '', used_at INTEGER NOT NULL DEFAULT 0
);
INSERT INTO histories (id, reader, used_at) SELECT 0, '?', coalesce(max(saved_at), 0) FROM sites;

ALTER TABLE changes ADD COLUMN history INTEGER NOT NULL DEFAULT 0;
ALTER TABLE health_changes ADD COLUMN history INTEGER NOT NULL DEFAULT 0;
ALTER TABLE findings ADD COLUMN history INTEGER NOT NULL DEFAULT 0;
ALTER TABLE versioned ADD COLUMN history INTEGER NOT NULL DEFAULT 0;
DROP INDEX versioned_key;
CREATE UNIQUE INDEX versioned_key ON versioned (history, datacenter, partition, namespace, kind, name);

-- History is the one that the audit last used, and settings a keyed digest of its specs and scope, or 0.
-- Behind is how far its clock was behind last_run at its last run.
ALTER TABLE audits ADD COLUMN history INTEGER NOT NULL DEFAULT 0;
ALTER TABLE audits ADD COLUMN settings INTEGER NOT NULL DEFAULT 0;
ALTER TABLE audits ADD COLUMN behind INTEGER NOT NULL DEFAULT 0;

-- The time of the newest change of health that the size cap has dropped, and of the newest of those that stood for several.
ALTER TABLE file ADD COLUMN health_dropped_until INTEGER NOT NULL DEFAULT 0;
ALTER TABLE file ADD COLUMN flaps_dropped_until INTEGER NOT NULL DEFAULT 0;

ALTER TABLE sites RENAME TO old;
CREATE TABLE sites (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, body TEXT NOT NULL, saved_at INTEGER NOT NULL, history INTEGER NOT NULL,
  PRIMARY KEY (history, datacenter, partition)
) WITHOUT ROWID;
INSERT INTO sites SELECT *, 0 FROM old;
DROP TABLE old;

ALTER TABLE objects RENAME TO old;
CREATE TABLE objects (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  fingerprint INTEGER NOT NULL, digests TEXT NOT NULL, body TEXT NOT NULL, oldest INTEGER NOT NULL, history INTEGER NOT NULL,
  PRIMARY KEY (history, datacenter, partition, namespace, kind, name)
);
INSERT INTO objects SELECT *, 0 FROM old;
DROP TABLE old;
CREATE INDEX objects_fingerprints ON objects (history, datacenter, partition, namespace, kind, name, fingerprint);

ALTER TABLE critical RENAME TO old;
CREATE TABLE critical (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, node TEXT NOT NULL, id TEXT NOT NULL,
  create_index INTEGER NOT NULL, since INTEGER NOT NULL, history INTEGER NOT NULL,
  PRIMARY KEY (history, datacenter, partition, namespace, node, id)
) WITHOUT ROWID;
INSERT INTO critical SELECT *, 0 FROM old;
DROP TABLE old;

ALTER TABLE intervals RENAME TO old;
CREATE TABLE intervals (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, ended INTEGER NOT NULL, began INTEGER NOT NULL, namespaces TEXT NOT NULL,
  history INTEGER NOT NULL,
  PRIMARY KEY (history, datacenter, partition, began)
) WITHOUT ROWID;
INSERT INTO intervals SELECT *, 0 FROM old;
DROP TABLE old;
CREATE INDEX intervals_ended ON intervals (ended);

-- A timeline is narrowed by instance, type and node, and is read in order of time. The indexes on bodies follow their masking.
CREATE INDEX changes_instance ON changes (body ->> 'id', at);
CREATE INDEX changes_type ON changes (body ->> 'type', at);
CREATE INDEX changes_service_type ON changes (service, body ->> 'type', at);
CREATE INDEX changes_address ON changes (at) WHERE service = '' AND instr(body, '"field":"address"');
CREATE INDEX health_changes_instance ON health_changes (body ->> 'id', at);
CREATE INDEX health_changes_node ON health_changes (node, at);
CREATE INDEX findings_opened ON findings (first_seen, id);
-- Lets a search for a node, an instance or a team read no finding's body.
CREATE INDEX findings_names ON findings (lower(json_extract(body, '$.node', '$.instances', '$.owner', '$.owners', '$.affected')));

-- Who made a silence, and who ended it early and why.
ALTER TABLE silences ADD COLUMN made_by TEXT NOT NULL DEFAULT '';
ALTER TABLE silences ADD COLUMN ended_by TEXT NOT NULL DEFAULT '';
ALTER TABLE silences ADD COLUMN end_reason TEXT NOT NULL DEFAULT '';

-- The services that a finding has affected at any time of its life, as a JSON list in lower case, or null.
ALTER TABLE findings ADD COLUMN hurt TEXT;
CREATE INDEX findings_hurt ON findings (hurt) WHERE hurt IS NOT NULL;

-- A large service has an empty list as its body, and a row here for each instance, so that a change writes only that.
CREATE TABLE instances (
  history INTEGER NOT NULL, datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  node TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (history, datacenter, partition, namespace, kind, name, node, id)
);
CREATE TRIGGER objects_deleted AFTER DELETE ON objects WHEN old.body = '[]' BEGIN
  DELETE FROM instances
  WHERE (history, datacenter, partition, namespace, kind, name) = (old.history, old.datacenter, old.partition, old.namespace, old.kind, old.name);
END;
