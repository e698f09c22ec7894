-- Each service, node, config entry or site that has earlier versions, with the end of its latest one.
CREATE TABLE versioned (
  id INTEGER PRIMARY KEY,
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  ended INTEGER NOT NULL
);
CREATE UNIQUE INDEX versioned_key ON versioned (datacenter, partition, namespace, kind, name);

-- What an instance, a node, a config entry or the view of a site was, from began until just before ended.
-- The present version is in objects or sites.
CREATE TABLE versions (object INTEGER NOT NULL, began INTEGER NOT NULL, ended INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX versions_ended ON versions (ended, began);
CREATE INDEX versions_object ON versions (object, ended, began);

-- When the oldest of a service's present instances got its version. A reader of an earlier time can pass the row over.
ALTER TABLE objects ADD COLUMN oldest INTEGER NOT NULL DEFAULT 0;

-- No version is missing from this time on.
ALTER TABLE file ADD COLUMN versions_from INTEGER NOT NULL DEFAULT 0;
UPDATE file SET versions_from = last_commit;
