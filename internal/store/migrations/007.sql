-- A finding that has not lasted yet has a row with the status pending. It is deleted if it never opens.
CREATE INDEX findings_pending ON findings (audit) WHERE status = 'pending';

-- An open finding's fault is as old as the finding, and its hold has run since it was last raised.
UPDATE findings SET body = json_set(body, '$.since', strftime('%Y-%m-%dT%H:%M:%fZ', first_seen / 1e9, 'unixepoch'))
WHERE closed_at = 0 AND json_valid(body);
UPDATE findings SET tracking = json_set(tracking, '$.severe_since', json_array(
  body ->> 'since', body ->> 'since', coalesce(tracking ->> 'active_since', body ->> 'since')
)) WHERE closed_at = 0 AND json_valid(body);
