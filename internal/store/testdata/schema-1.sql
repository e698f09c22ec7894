-- A state file of schema 1, with a row in every table. Never edit it.
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1635083380;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE audits (audit TEXT PRIMARY KEY, last_run INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "audits" VALUES('cron',1798884120000000000);
CREATE TABLE changes (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  at INTEGER NOT NULL, class INTEGER NOT NULL, service TEXT NOT NULL, node TEXT NOT NULL, body TEXT NOT NULL
);
INSERT INTO "changes" VALUES(1,1798884060000000000,1,'','','{"time":"2027-01-02T10:01:00Z","type":"gap","datacenter":"dc1","partition":"default","namespace":"","service":"","node":"","id":"","changes":[],"why":"first run: history starts here"}');
INSERT INTO "changes" VALUES(2,1798884120000000000,0,'web','n1','{"time":"2027-01-02T10:02:00Z","since":"2027-01-02T10:01:00Z","type":"changed","datacenter":"dc1","partition":"default","namespace":"default","service":"web","node":"n1","id":"web1","changes":[{"field":"tags","before":["dsn=pg://u:\u003cmasked:5fcd1c45\u003e@db","\u003cmasked:bff95dab\u003e","one"],"after":["dsn=pg://u:\u003cmasked:5fcd1c45\u003e@db","\u003cmasked:bff95dab\u003e","two"]}],"index":2,"writer":"catalog-api","health":"critical"}');
INSERT INTO "changes" VALUES(3,1798884120000000000,0,'web','','{"time":"2027-01-02T10:02:00Z","since":"2027-01-02T10:01:00Z","type":"changed","datacenter":"dc1","partition":"default","namespace":"default","kind":"service-defaults","service":"web","node":"","id":"","changes":[{"field":"ExternalSNI","before":"one","after":"two"}],"index":2,"writer":"unknown"}');
CREATE TABLE critical (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, node TEXT NOT NULL, id TEXT NOT NULL,
  create_index INTEGER NOT NULL, since INTEGER NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, node, id)
) WITHOUT ROWID;
INSERT INTO "critical" VALUES('dc1','default','default','n1','web1',1,1798884060000000000);
CREATE TABLE file (
  digest_key BLOB NOT NULL,
  -- See clock in retention.go.
  last_commit INTEGER NOT NULL DEFAULT 0,
  last_step INTEGER NOT NULL DEFAULT 0,
  trusted INTEGER NOT NULL DEFAULT 0,
  -- The time of the newest change that was dropped.
  dropped_until INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "file" VALUES(X'66697874757265206B6579',1798884120000000000,0,1798884120000000000,0);
CREATE TABLE findings (
  audit TEXT NOT NULL, id TEXT NOT NULL, service TEXT NOT NULL,
  first_seen INTEGER NOT NULL, last_seen INTEGER NOT NULL, resolved_at INTEGER NOT NULL, body TEXT NOT NULL
);
INSERT INTO "findings" VALUES('cron','5dc76cbf19b5','web',1798884060000000000,0,0,'{"id":"5dc76cbf19b5","rule":"tag-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"web","field":"tags","expected":["a"],"actual":[],"count":1,"instances":[{"node":"n1","id":"web"}],"writer":"","first_seen":"0001-01-01T00:00:00Z","message":"","advice":""}');
INSERT INTO "findings" VALUES('cron','36ccf2139039','db',1798884060000000000,1798884060000000000,1798884120000000000,'{"id":"36ccf2139039","rule":"tag-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"db","field":"tags","expected":["a"],"actual":[],"count":1,"instances":[{"node":"n1","id":"db"}],"writer":"","first_seen":"0001-01-01T00:00:00Z","message":"","advice":""}');
CREATE TABLE jobs (audit TEXT NOT NULL, job TEXT NOT NULL, PRIMARY KEY (audit, job)) WITHOUT ROWID;
INSERT INTO "jobs" VALUES('cron','default/web');
CREATE TABLE ledgers (
  audit TEXT NOT NULL, destination TEXT NOT NULL, body BLOB NOT NULL,
  PRIMARY KEY (audit, destination)
);
INSERT INTO "ledgers" VALUES('cron','webhook',X'7B7D');
CREATE TABLE looks (began INTEGER PRIMARY KEY, ended INTEGER NOT NULL);
INSERT INTO "looks" VALUES(1798884060000000000,1798884060000000000);
INSERT INTO "looks" VALUES(1798884120000000000,1798884120000000000);
CREATE TABLE marks (seal INTEGER PRIMARY KEY);
INSERT INTO "marks" VALUES(-1234567);
CREATE TABLE objects (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  fingerprint INTEGER NOT NULL, seals TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, kind, name)
);
INSERT INTO "objects" VALUES('dc1','default','','node','n1',4073903227759206437,'{"-1363879466":"\u003cmasked:7e102eee\u003e"}','{"a":"n1.test","m":{"token":"\u003cmasked:7e102eee\u003e"},"ci":0,"mi":0}');
INSERT INTO "objects" VALUES('dc1','default','default','service','web',6630205010580347026,'{"-1117762991":"\u003cmasked:bff95dab\u003e","-1758930306":"\u003cmasked:31643c3e\u003e","-298698108":"\u003cmasked:17a8c19e\u003e","-726338428":"\u003cmasked:969fcc7c\u003e","-777570607":"dsn=pg://u:\u003cmasked:5fcd1c45\u003e@db"}','[{"n":"n1","id":"web1","p":-1758930306,"t":["dsn=pg://u:\u003cmasked:5fcd1c45\u003e@db","\u003cmasked:bff95dab\u003e","two"],"m":{"licence":"\u003cmasked:17a8c19e\u003e","password":"\u003cmasked:969fcc7c\u003e"},"w":[1,1],"ci":1,"mi":2,"h":"critical"}]');
INSERT INTO "objects" VALUES('dc1','default','default','service-defaults','web',-6382123072381615164,'{"-1546112504":"Meta.licence","-500964506":"Meta.token"}','{"b":{"ExternalSNI":"two","Meta":{"licence":"\u003cmasked:3439615a\u003e","token":"\u003cmasked:ad4896a1\u003e"}},"by":"unknown","ci":0,"mi":2}');
CREATE TABLE zones (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition)
) WITHOUT ROWID;
INSERT INTO "zones" VALUES('dc1','default','{"datacenter":"dc1","partition":"default","visibility":"full","entry_kinds":["api-gateway","control-plane-request-limit","exported-services","file-system-certificate","http-route","ingress-gateway","inline-certificate","jwt-provider","mesh","proxy-defaults","sameness-group","service-defaults","service-intentions","service-resolver","service-router","service-splitter","tcp-route","terminating-gateway"],"index":0,"seen":{"api-gateway":{"*":1798884120000000000},"control-plane-request-limit":{"*":1798884120000000000},"exported-services":{"*":1798884120000000000},"file-system-certificate":{"*":1798884120000000000},"http-route":{"*":1798884120000000000},"ingress-gateway":{"*":1798884120000000000},"inline-certificate":{"*":1798884120000000000},"jwt-provider":{"*":1798884120000000000},"mesh":{"*":1798884120000000000},"node":{"*":1798884120000000000},"proxy-defaults":{"*":1798884120000000000},"sameness-group":{"*":1798884120000000000},"service":{"*":1798884120000000000},"service-defaults":{"*":1798884120000000000},"service-intentions":{"*":1798884120000000000},"service-resolver":{"*":1798884120000000000},"service-router":{"*":1798884120000000000},"service-splitter":{"*":1798884120000000000},"tcp-route":{"*":1798884120000000000},"terminating-gateway":{"*":1798884120000000000}}}');
CREATE INDEX objects_fingerprints ON objects (datacenter, partition, namespace, kind, name, fingerprint);
CREATE INDEX changes_at ON changes (at);
CREATE INDEX changes_service ON changes (service, at);
CREATE INDEX changes_node ON changes (node, at);
CREATE INDEX changes_class ON changes (class, at) WHERE class > 0;
CREATE INDEX looks_ended ON looks (ended);
CREATE UNIQUE INDEX findings_open ON findings (audit, id) WHERE resolved_at = 0;
CREATE INDEX findings_resolved ON findings (resolved_at) WHERE resolved_at > 0;
CREATE INDEX findings_service ON findings (service);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('changes',3);
COMMIT;
