-- The fields that specs have marked as sensitive. They stay masked in runs without those specs. Owner is in lower case.
CREATE TABLE sensitive_fields (
  owner TEXT NOT NULL, path TEXT NOT NULL, prefix TEXT NOT NULL, marked_at INTEGER NOT NULL,
  PRIMARY KEY (owner, path, prefix)
) WITHOUT ROWID;

-- Set from when stored text is masked until its earlier form has left the file's free space and the WAL.
ALTER TABLE file ADD COLUMN purge_due INTEGER NOT NULL DEFAULT 0;

-- A masked port was kept as a negative digest in the port's place. It has a field of its own now.
UPDATE objects SET body = (
  SELECT json_group_array(json(iif(
    instance.value ->> 'p' < 0,
    json_set(json_remove(instance.value, '$.p'), '$.mp', digests ->> printf('$."%d"', instance.value ->> 'p')),
    instance.value
  )) ORDER BY instance.key) FROM json_each(body) AS instance
) WHERE kind = 'service' AND instr(body, '"p":-');
