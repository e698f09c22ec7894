-- A state file that the first release wrote, with credentials that it did not know. Never edit it.
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1635083380;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE file (
  digest_key BLOB NOT NULL,
  -- See clock in retention.go.
  last_commit INTEGER NOT NULL DEFAULT 0,
  last_step INTEGER NOT NULL DEFAULT 0,
  trusted INTEGER NOT NULL DEFAULT 0,
  -- The time of the newest change that was dropped.
  dropped_until INTEGER NOT NULL DEFAULT 0
);
INSERT INTO file VALUES(X'4a564f3535535a3254474847474a544b5a424a4555535a565332',1798884120000000000,0,1798884120000000000,0);
CREATE TABLE zones (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition)
) WITHOUT ROWID;
INSERT INTO zones VALUES('dc1','default','{"datacenter":"dc1","partition":"default","visibility":"full","entry_kinds":["api-gateway","control-plane-request-limit","exported-services","file-system-certificate","http-route","ingress-gateway","inline-certificate","jwt-provider","mesh","proxy-defaults","sameness-group","service-defaults","service-intentions","service-resolver","service-router","service-splitter","tcp-route","terminating-gateway"],"index":0,"seen":{"api-gateway":{"*":1798884120000000000},"control-plane-request-limit":{"*":1798884120000000000},"exported-services":{"*":1798884120000000000},"file-system-certificate":{"*":1798884120000000000},"http-route":{"*":1798884120000000000},"ingress-gateway":{"*":1798884120000000000},"inline-certificate":{"*":1798884120000000000},"jwt-provider":{"*":1798884120000000000},"mesh":{"*":1798884120000000000},"node":{"*":1798884120000000000},"proxy-defaults":{"*":1798884120000000000},"sameness-group":{"*":1798884120000000000},"service":{"*":1798884120000000000},"service-defaults":{"*":1798884120000000000},"service-intentions":{"*":1798884120000000000},"service-resolver":{"*":1798884120000000000},"service-router":{"*":1798884120000000000},"service-splitter":{"*":1798884120000000000},"tcp-route":{"*":1798884120000000000},"terminating-gateway":{"*":1798884120000000000}}}');
CREATE TABLE objects (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  fingerprint INTEGER NOT NULL, seals TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, kind, name)
);
INSERT INTO objects VALUES('dc1','default','','node','n1',4073903227759206437,'{}','{"a":"n1.test","m":{"api_keys":"SECRET-node"},"ci":0,"mi":0}');
INSERT INTO objects VALUES('dc1','default','default','service','web',-2057401466722791518,'{"-1163362189":"\u003cmasked:0eeae6de\u003e","-1406940333":"db_password=\u003cmasked:62ff460b\u003e\u0026SECRET-two","-1788237721":"\u003cmasked:297b7f51\u003e","-1876903929":"\u003cmasked:46418b09\u003e","-2064343949":"dsn=\u003cmasked:0eeae6de\u003e"}','[{"n":"n1","id":"https://user:A@db","p":-1788237721,"w":[1,1],"ci":1,"mi":1},{"n":"n1","id":"https://user:SECRET-id@db/health","p":-1876903929,"t":["db_password=\u003cmasked:62ff460b\u003e\u0026SECRET-two","dsn=\u003cmasked:0eeae6de\u003e","two"],"m":{"licence":"\u003cmasked:0eeae6de\u003e","master_key":"SECRET-meta"},"w":[1,1],"ci":1,"mi":2,"h":"critical"},{"n":"n1","id":"https://user:z@db","p":-1788237721,"w":[1,1],"ci":1,"mi":1}]');
INSERT INTO objects VALUES('dc1','default','default','service-defaults','web',-6382123072381615164,'{"-2002835405":"Meta.plan","-47140591":"Meta.note"}','{"b":{"ExternalSNI":"two","Meta":{"master_key":"SECRET-entry","note":"password=\u003cmasked:5f16a236\u003e SECRET-part","plan":"\u003cmasked:0eeae6de\u003e"}},"by":"unknown","ci":0,"mi":2}');
CREATE TABLE marks (seal INTEGER PRIMARY KEY);
CREATE TABLE critical (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, node TEXT NOT NULL, id TEXT NOT NULL,
  create_index INTEGER NOT NULL, since INTEGER NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, node, id)
) WITHOUT ROWID;
INSERT INTO critical VALUES('dc1','default','default','n1','https://user:SECRET-id@db/health',1,1798884060000000000);
CREATE TABLE changes (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  at INTEGER NOT NULL, class INTEGER NOT NULL, service TEXT NOT NULL, node TEXT NOT NULL, body TEXT NOT NULL
);
INSERT INTO changes VALUES(1,1798884060000000000,1,'','','{"time":"2027-01-02T10:01:00Z","type":"gap","datacenter":"dc1","partition":"default","namespace":"","service":"","node":"","id":"","changes":[],"why":"first run: history starts here"}');
INSERT INTO changes VALUES(2,1798884120000000000,0,'web','n1','{"time":"2027-01-02T10:02:00Z","since":"2027-01-02T10:01:00Z","type":"changed","datacenter":"dc1","partition":"default","namespace":"default","service":"web","node":"n1","id":"https://user:SECRET-id@db/health","changes":[{"field":"tags","before":["db_password=\u003cmasked:62ff460b\u003e\u0026SECRET-one","dsn=\u003cmasked:0eeae6de\u003e","one"],"after":["db_password=\u003cmasked:62ff460b\u003e\u0026SECRET-two","dsn=\u003cmasked:0eeae6de\u003e","two"]}],"index":2,"writer":"catalog-api","health":"critical"}');
INSERT INTO changes VALUES(3,1798884120000000000,0,'web','','{"time":"2027-01-02T10:02:00Z","since":"2027-01-02T10:01:00Z","type":"changed","datacenter":"dc1","partition":"default","namespace":"default","kind":"service-defaults","service":"web","node":"","id":"","changes":[{"field":"ExternalSNI","before":"one","after":"two"}],"index":2,"writer":"unknown"}');
CREATE TABLE looks (began INTEGER PRIMARY KEY, ended INTEGER NOT NULL);
INSERT INTO looks VALUES(1798884060000000000,1798884060000000000);
INSERT INTO looks VALUES(1798884120000000000,1798884120000000000);
CREATE TABLE audits (audit TEXT PRIMARY KEY, last_run INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO audits VALUES('cron',1798884120000000000);
CREATE TABLE findings (
  audit TEXT NOT NULL, id TEXT NOT NULL, service TEXT NOT NULL,
  first_seen INTEGER NOT NULL, last_seen INTEGER NOT NULL, resolved_at INTEGER NOT NULL, body TEXT NOT NULL
);
INSERT INTO findings VALUES('cron','5dc76cbf19b5','web',1798884120000000000,0,0,'{"id":"5dc76cbf19b5","rule":"tag-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"web","field":"tags","expected":["a"],"actual":["db_password=\u003cmasked:62ff460b\u003e\u0026SECRET-two"],"count":1,"instances":[{"node":"n1","id":"https://user:SECRET-id@db/health"}],"writer":"","first_seen":"0001-01-01T00:00:00Z","message":"it has \"db_password=\u003cmasked:62ff460b\u003e\u0026SECRET-two\"","advice":""}');
CREATE TABLE jobs (audit TEXT NOT NULL, job TEXT NOT NULL, PRIMARY KEY (audit, job)) WITHOUT ROWID;
CREATE TABLE ledgers (
  audit TEXT NOT NULL, destination TEXT NOT NULL, body BLOB NOT NULL,
  PRIMARY KEY (audit, destination)
);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('changes',3);
CREATE INDEX objects_fingerprints ON objects (datacenter, partition, namespace, kind, name, fingerprint);
CREATE INDEX changes_at ON changes (at);
CREATE INDEX changes_service ON changes (service, at);
CREATE INDEX changes_node ON changes (node, at);
CREATE INDEX changes_class ON changes (class, at) WHERE class > 0;
CREATE INDEX looks_ended ON looks (ended);
CREATE UNIQUE INDEX findings_open ON findings (audit, id) WHERE resolved_at = 0;
CREATE INDEX findings_resolved ON findings (resolved_at) WHERE resolved_at > 0;
CREATE INDEX findings_service ON findings (service);
COMMIT;
