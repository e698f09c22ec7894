-- Changes of health have a table of their own, so that their number slows down and pushes out nothing else.
CREATE TABLE health_changes (
  seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, service TEXT NOT NULL, node TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX health_changes_at ON health_changes (at);
CREATE INDEX health_changes_service ON health_changes (service, at);

-- A digest of what an instance said of its release. It tells a deploy from other replacements.
ALTER TABLE changes ADD COLUMN release INTEGER NOT NULL DEFAULT 0;
