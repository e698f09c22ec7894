PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1635083380;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE audits (audit TEXT PRIMARY KEY, last_run INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "audits" VALUES('96fca874249d02e4',1798898888002786124);
CREATE TABLE changes (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  at INTEGER NOT NULL, class INTEGER NOT NULL, service TEXT NOT NULL, node TEXT NOT NULL, body TEXT NOT NULL
);
INSERT INTO "changes" VALUES(1,1798898883487937854,1,'','','{"time":"2027-01-02T14:08:03.487937854Z","type":"gap","datacenter":"dc1","partition":"default","namespace":"","service":"","node":"","id":"","changes":[],"why":"first run: history starts here"}');
INSERT INTO "changes" VALUES(2,1798898885067138319,0,'db','n1','{"time":"2027-01-02T14:08:05.067138319Z","since":"2027-01-02T14:08:03.530754277Z","type":"changed","datacenter":"dc1","partition":"default","namespace":"default","service":"db","node":"n1","id":"db","changes":[{"field":"port","before":5433,"after":5432}],"index":20,"writer":"catalog-api","health":"passing"}');
INSERT INTO "changes" VALUES(3,1798898888002766297,1,'','','{"time":"2027-01-02T14:08:08.002766297Z","since":"2027-01-02T14:08:05.067138319Z","type":"gap","datacenter":"","namespace":"","service":"","node":"","id":"","changes":[],"why":"Consul could not be read"}');
CREATE TABLE critical (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, node TEXT NOT NULL, id TEXT NOT NULL,
  create_index INTEGER NOT NULL, since INTEGER NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, node, id)
) WITHOUT ROWID;
CREATE TABLE file (
  digest_key BLOB NOT NULL,
  -- See clock in retention.go.
  last_commit INTEGER NOT NULL DEFAULT 0,
  last_step INTEGER NOT NULL DEFAULT 0,
  trusted INTEGER NOT NULL DEFAULT 0,
  -- The time of the newest change that was dropped.
  dropped_until INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "file" VALUES(X'494E49554253524D4C374B3745424F41355A41375842524A5352',1798898888002786124,2923684422,1798898888002786124,0);
CREATE TABLE findings (
  audit TEXT NOT NULL, id TEXT NOT NULL, service TEXT NOT NULL,
  first_seen INTEGER NOT NULL, last_seen INTEGER NOT NULL, resolved_at INTEGER NOT NULL, body TEXT NOT NULL
);
INSERT INTO "findings" VALUES('96fca874249d02e4','079d57fecb01','db',1798898883530781318,1798898883530781318,1798898885079101702,'{"id":"079d57fecb01","rule":"field-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"db","field":"port","expected":5432,"actual":5433,"count":1,"instances":[{"node":"n1","id":"db"}],"source":{"file":"\u003cstdin\u003e","line":1},"writer":"catalog-api","first_seen":"0001-01-01T00:00:00Z","message":"port differs on 1 of 1 instance","advice":"Correct whatever registers the service, or update the spec if the catalog is right."}');
INSERT INTO "findings" VALUES('96fca874249d02e4','99b0ba580781','web',1798898883530781318,1798898885079101702,0,'{"id":"99b0ba580781","rule":"field-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"web","field":"port","expected":80,"actual":81,"count":1,"instances":[{"node":"n1","id":"web"}],"source":{"file":"\u003cstdin\u003e","line":1},"writer":"catalog-api","first_seen":"0001-01-01T00:00:00Z","message":"port differs on 1 of 1 instance","advice":"Correct whatever registers the service, or update the spec if the catalog is right."}');
INSERT INTO "findings" VALUES('96fca874249d02e4','9b6a1452ba89','cart',1798898883530781318,1798898885079101702,0,'{"id":"9b6a1452ba89","rule":"missing-service","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"cart","field":"","expected":"at least 1","actual":0,"count":1,"instances":null,"source":{"file":"\u003cstdin\u003e","line":1},"writer":"unknown","first_seen":"0001-01-01T00:00:00Z","message":"no instance is registered","advice":"Start the service or repair its registration, or take it out of the spec if it is retired."}');
CREATE TABLE jobs (audit TEXT NOT NULL, job TEXT NOT NULL, PRIMARY KEY (audit, job)) WITHOUT ROWID;
CREATE TABLE ledgers (
  audit TEXT NOT NULL, destination TEXT NOT NULL, body BLOB NOT NULL,
  PRIMARY KEY (audit, destination)
);
INSERT INTO "ledgers" VALUES('96fca874249d02e4','channel:alerts',X'7B22616C65727473223A7B22393962306261353830373831223A7B2272756C65223A226669656C642D6472696674222C227365766572697479223A226572726F72222C226461746163656E746572223A22646331222C22706172746974696F6E223A2264656661756C74222C226E616D657370616365223A2264656661756C74222C2273657276696365223A22776562222C226669656C64223A22706F7274222C22746F6C64223A226572726F72222C22746F6C645F6174223A22323032372D30312D30325431343A30383A30332E3533333839313330395A222C22746872656164223A22313730303030303030302E303030303031227D2C22396236613134353262613839223A7B2272756C65223A226D697373696E672D73657276696365222C227365766572697479223A226572726F72222C226461746163656E746572223A22646331222C22706172746974696F6E223A2264656661756C74222C226E616D657370616365223A2264656661756C74222C2273657276696365223A2263617274222C22746F6C64223A226572726F72222C22746F6C645F6174223A22323032372D30312D30325431343A30383A30332E3533333839313330395A222C22746872656164223A22313730303030303030302E303030303031227D2C2273696768742D6C6F73743A6463312F64656661756C74223A7B2272756C65223A2273696768742D6C6F7374222C227365766572697479223A226572726F72222C226461746163656E746572223A22646331222C22706172746974696F6E223A2264656661756C74222C226E616D657370616365223A22222C22746F6C64223A226572726F72222C22746F6C645F6174223A22323032372D30312D30325431343A30383A30382E3030383333303834335A222C22746872656164223A22313730303030303030302E303030303033227D7D2C227A6F6E6573223A7B226463312F64656661756C74223A307D7D');
CREATE TABLE looks (began INTEGER PRIMARY KEY, ended INTEGER NOT NULL);
INSERT INTO "looks" VALUES(1798898883487937854,1798898883487937854);
INSERT INTO "looks" VALUES(1798898885067138319,1798898885067138319);
CREATE TABLE marks (seal INTEGER PRIMARY KEY);
CREATE TABLE objects (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  fingerprint INTEGER NOT NULL, seals TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, kind, name)
);
INSERT INTO "objects" VALUES('dc1','default','','node','n1',-1401367210106969342,'{}','{"a":"n1.test","ci":18,"mi":18}');
INSERT INTO "objects" VALUES('dc1','default','','node','server',-1483775959066643218,'{}','{"id":"2ffd8391-d7c2-5a48-1f0c-663a2f665005","a":"127.0.0.1","m":{"consul-network-segment":""},"agent":true,"ci":9,"mi":9}');
INSERT INTO "objects" VALUES('dc1','default','default','service','consul',-2829872358382257633,'{}','[{"n":"server","id":"consul","p":12884,"m":{"non_voter":"false","raft_version":"3","read_replica":"false","serf_protocol_current":"2","serf_protocol_max":"5","serf_protocol_min":"1","version":"1.14.11"},"w":[1,1],"ci":13,"mi":13}]');
INSERT INTO "objects" VALUES('dc1','default','default','service','web',-2926101873759921521,'{}','[{"n":"n1","id":"web","p":81,"w":[1,1],"ci":18,"mi":18}]');
INSERT INTO "objects" VALUES('dc1','default','default','service','db',-4964297702305937869,'{}','[{"n":"n1","id":"db","p":5432,"w":[1,1],"ci":19,"mi":20}]');
CREATE TABLE zones (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition)
) WITHOUT ROWID;
INSERT INTO "zones" VALUES('dc1','default','{"datacenter":"dc1","partition":"default","visibility":"full","entry_kinds":["api-gateway","control-plane-request-limit","exported-services","file-system-certificate","http-route","ingress-gateway","inline-certificate","jwt-provider","mesh","proxy-defaults","sameness-group","service-defaults","service-intentions","service-resolver","service-router","service-splitter","tcp-route","terminating-gateway"],"index":20,"servers":["2ffd8391-d7c2-5a48-1f0c-663a2f665005"],"seen":{"api-gateway":{"*":1798898885079088628},"control-plane-request-limit":{"*":1798898885079088628},"exported-services":{"*":1798898885079088628},"file-system-certificate":{"*":1798898885079088628},"http-route":{"*":1798898885079088628},"ingress-gateway":{"*":1798898885079088628},"inline-certificate":{"*":1798898885079088628},"jwt-provider":{"*":1798898885079088628},"mesh":{"*":1798898885079088628},"node":{"*":1798898885079088628},"proxy-defaults":{"*":1798898885079088628},"sameness-group":{"*":1798898885079088628},"service":{"*":1798898885079088628},"service-defaults":{"*":1798898885079088628},"service-intentions":{"*":1798898885079088628},"service-resolver":{"*":1798898885079088628},"service-router":{"*":1798898885079088628},"service-splitter":{"*":1798898885079088628},"tcp-route":{"*":1798898885079088628},"terminating-gateway":{"*":1798898885079088628}}}');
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
