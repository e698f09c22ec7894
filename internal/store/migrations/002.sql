-- Any number of audits write to the file at once, and everything in it falls under retention.

ALTER TABLE zones RENAME TO sites;
ALTER TABLE sites ADD COLUMN saved_at INTEGER NOT NULL DEFAULT 0;
UPDATE sites SET saved_at = coalesce(body ->> '$.seen.node."*"', (SELECT last_commit FROM file));

ALTER TABLE objects RENAME COLUMN seals TO digests;

-- Keyed digests of the values and fields that specs have marked as sensitive, and when one last did.
CREATE TABLE sensitive (digest INTEGER PRIMARY KEY, marked_at INTEGER NOT NULL);
INSERT INTO sensitive SELECT seal, (SELECT last_commit FROM file) FROM marks;
DROP TABLE marks;

-- Write identifies the Raft write behind a change, so that one which several audits saw is kept once.
ALTER TABLE changes ADD COLUMN write INTEGER;
CREATE UNIQUE INDEX changes_write ON changes (write) WHERE write IS NOT NULL;

-- The stretches in which a site was observed. Namespaces is a JSON list, or null for all.
CREATE TABLE intervals (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, ended INTEGER NOT NULL, began INTEGER NOT NULL, namespaces TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition, began)
) WITHOUT ROWID;
CREATE INDEX intervals_ended ON intervals (ended);
INSERT INTO intervals
  SELECT datacenter, partition, ended, began, coalesce(body -> '$.namespaces', 'null') FROM looks, sites WHERE began <= saved_at;
DROP TABLE looks;

-- What each receiver has been told.
ALTER TABLE ledgers RENAME TO notifications;
ALTER TABLE notifications RENAME COLUMN destination TO receiver;
INSERT OR IGNORE INTO audits SELECT audit, (SELECT last_commit FROM file) FROM (SELECT audit FROM notifications UNION SELECT audit FROM jobs);

-- Sites says how the audit has seen each site.
ALTER TABLE audits ADD COLUMN sites TEXT NOT NULL DEFAULT '{}';
UPDATE audits SET sites = (
  SELECT json_group_object(name, json_object('best', best, 'best_at', ran, 'read_at', ran)) FROM (
    SELECT site.key AS name, min(site.value) AS best, strftime('%Y-%m-%dT%H:%M:%fZ', audits.last_run / 1e9, 'unixepoch') AS ran
    FROM notifications, json_each(CAST(notifications.body AS TEXT), '$.zones') AS site
    WHERE notifications.audit = audits.audit AND site.type = 'integer' GROUP BY site.key
  )
);

-- What an audit remembers of its specs: the files that declared something, and the jobs that it saw running.
CREATE TABLE specs (audit TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO specs SELECT audit, json_object(
  'jobs', json((SELECT json_group_array(job) FROM jobs WHERE jobs.audit = audits.audit)),
  'files', json((
    SELECT json_group_array(DISTINCT body ->> '$.source.file') FROM findings
    WHERE findings.audit = audits.audit AND resolved_at = 0 AND body ->> '$.source.file' NOT LIKE 'Nomad job %'
  ))
) FROM audits;
DROP TABLE jobs;

-- A finding closes as resolved or as dropped. First_body is the body with which it was first listed, if that differs.
DROP INDEX findings_open;
DROP INDEX findings_resolved;
ALTER TABLE findings RENAME COLUMN resolved_at TO closed_at;
ALTER TABLE findings ADD COLUMN status TEXT NOT NULL DEFAULT '';
ALTER TABLE findings ADD COLUMN reason TEXT NOT NULL DEFAULT '';
ALTER TABLE findings ADD COLUMN tracking TEXT NOT NULL DEFAULT '{}';
ALTER TABLE findings ADD COLUMN first_body TEXT;
CREATE UNIQUE INDEX findings_open ON findings (audit, id) WHERE closed_at = 0;
CREATE INDEX findings_closed ON findings (closed_at) WHERE closed_at > 0;
CREATE INDEX findings_id ON findings (id, first_seen);

-- Alarms were kept only with what was announced. They are findings now.
INSERT INTO findings (audit, id, service, first_seen, last_seen, closed_at, body)
  SELECT audit, alert.key, '', last_run, 0, 0, json_object(
    'id', alert.key, 'rule', alert.value ->> 'rule', 'severity', 'error',
    'datacenter', alert.value ->> 'datacenter', 'partition', alert.value ->> 'partition'
  )
  FROM audits JOIN notifications USING (audit), json_each(CAST(notifications.body AS TEXT), '$.alerts') AS alert
  WHERE alert.type = 'object' AND alert.value ->> 'rule' IN ('sight-lost', 'audit-incomplete') AND alert.value ->> 'gone' IS NULL
  GROUP BY audit, alert.key;

UPDATE findings SET
  status = CASE WHEN closed_at > 0 THEN 'resolved' WHEN last_seen > 0 THEN 'unchecked' ELSE 'ongoing' END,
  tracking = json_patch('{"listed": true}', json_object(
    'active_since', CASE WHEN body ->> 'waived_for' IS NULL THEN strftime('%Y-%m-%dT%H:%M:%fZ', first_seen / 1e9, 'unixepoch') END,
    'evidence', json(CASE WHEN body ->> '$.source.file' LIKE 'Nomad job %' THEN '["nomad"]' WHEN body ->> '$.source.file' != '' THEN '["specs"]' END)
  ));
