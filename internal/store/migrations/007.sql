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
