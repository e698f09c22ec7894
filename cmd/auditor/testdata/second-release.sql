PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1635083380;
PRAGMA user_version = 6;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE file (
  digest_key BLOB NOT NULL,
  -- See clock in retention.go.
  last_commit INTEGER NOT NULL DEFAULT 0,
  last_step INTEGER NOT NULL DEFAULT 0,
  trusted INTEGER NOT NULL DEFAULT 0,
  -- The time of the newest change that was dropped.
  dropped_until INTEGER NOT NULL DEFAULT 0
, purge_due INTEGER NOT NULL DEFAULT 0, versions_from INTEGER NOT NULL DEFAULT 0);
INSERT INTO file VALUES(X'5952565344524954494159594d42473243464c584459534d3254',1799094785171370140,1058669392,1799094785171370140,0,0,0);
CREATE TABLE IF NOT EXISTS "sites" (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, body TEXT NOT NULL, saved_at INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (datacenter, partition)
) WITHOUT ROWID;
INSERT INTO sites VALUES('dc1','default','{"datacenter":"dc1","partition":"default","visibility":"full","entry_kinds":["api-gateway","control-plane-request-limit","exported-services","file-system-certificate","http-route","ingress-gateway","inline-certificate","jwt-provider","mesh","proxy-defaults","sameness-group","service-defaults","service-intentions","service-resolver","service-router","service-splitter","tcp-route","terminating-gateway"],"index":21,"servers":["0b48de88-6357-8557-f582-d95c11b45231"],"seen":{"api-gateway":{"*":1799094785170943380},"control-plane-request-limit":{"*":1799094785170943380},"exported-services":{"*":1799094785170943380},"file-system-certificate":{"*":1799094785170943380},"http-route":{"*":1799094785170943380},"ingress-gateway":{"*":1799094785170943380},"inline-certificate":{"*":1799094785170943380},"jwt-provider":{"*":1799094785170943380},"mesh":{"*":1799094785170943380},"node":{"*":1799094785170943380},"proxy-defaults":{"*":1799094785170943380},"sameness-group":{"*":1799094785170943380},"service":{"*":1799094785170943380},"service-defaults":{"*":1799094785170943380},"service-intentions":{"*":1799094785170943380},"service-resolver":{"*":1799094785170943380},"service-router":{"*":1799094785170943380},"service-splitter":{"*":1799094785170943380},"tcp-route":{"*":1799094785170943380},"terminating-gateway":{"*":1799094785170943380}},"first_read":1799094784112038846,"latest_read":1799094785170943380}',1799094785171370140);
CREATE TABLE objects (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  fingerprint INTEGER NOT NULL, digests TEXT NOT NULL, body TEXT NOT NULL, oldest INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (datacenter, partition, namespace, kind, name)
);
INSERT INTO objects VALUES('dc1','default','','node','server',-1681829730060454348,'{}','{"id":"0b48de88-6357-8557-f582-d95c11b45231","a":"127.0.0.1","m":{"consul-network-segment":""},"agent":true,"ci":11,"mi":14}',0);
INSERT INTO objects VALUES('dc1','default','default','service','consul',7719793456479129981,'{}','[{"n":"server","id":"consul","p":18300,"m":{"non_voter":"false","raft_version":"3","read_replica":"false","serf_protocol_current":"2","serf_protocol_max":"5","serf_protocol_min":"1","version":"1.14.11"},"w":[1,1],"x":{},"ci":11,"mi":11}]',0);
INSERT INTO objects VALUES('dc1','default','default','service','queue',-2503069540402792955,'{}','[{"n":"n1","id":"queue","p":2,"w":[1,1],"x":{},"ci":20,"mi":20}]',0);
INSERT INTO objects VALUES('dc1','default','default','service','web',-2926101873759921521,'{}','[{"n":"n1","id":"web","p":81,"w":[1,1],"x":{},"ci":18,"mi":18}]',0);
INSERT INTO objects VALUES('dc1','default','default','service','db',-3476998884513709413,'{}','[{"n":"n1","id":"db","p":5432,"w":[1,1],"x":{},"ci":19,"mi":21,"h":"critical","s":1799094785166166599}]',1799094785166166599);
INSERT INTO objects VALUES('dc1','default','','node','n1',-1401367210106969342,'{}','{"a":"10.0.0.1","ci":18,"mi":18}',0);
CREATE TABLE critical (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, node TEXT NOT NULL, id TEXT NOT NULL,
  create_index INTEGER NOT NULL, since INTEGER NOT NULL,
  PRIMARY KEY (datacenter, partition, namespace, node, id)
) WITHOUT ROWID;
INSERT INTO critical VALUES('dc1','default','default','n1','db',19,1799094785170180947);
CREATE TABLE changes (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  at INTEGER NOT NULL, class INTEGER NOT NULL, service TEXT NOT NULL, node TEXT NOT NULL, body TEXT NOT NULL
, write INTEGER, release INTEGER NOT NULL DEFAULT 0);
INSERT INTO changes VALUES(1,1799094784093149627,1,'','','{"time":"2027-01-04T20:33:04.093149627Z","type":"gap","datacenter":"dc1","partition":"default","namespace":"","service":"","node":"","id":"","changes":[],"why":"first run: history starts here"}',NULL,0);
INSERT INTO changes VALUES(2,1799094785166166599,0,'db','n1','{"time":"2027-01-04T20:33:05.166166599Z","since":"2027-01-04T20:33:04.112038846Z","type":"changed","datacenter":"dc1","partition":"default","namespace":"default","service":"db","node":"n1","id":"db","changes":[{"field":"port","before":5433,"after":5432}],"index":21,"writer":"catalog-api","health":"critical"}',-5688484127591929759,0);
CREATE TABLE audits (audit TEXT PRIMARY KEY, last_run INTEGER NOT NULL, sites TEXT NOT NULL DEFAULT '{}') WITHOUT ROWID;
INSERT INTO audits VALUES('name:production',1799094785171029449,'{"dc1/default":{"best":0,"best_at":"2027-01-04T20:33:05.171029449Z","read_at":"2027-01-04T20:33:05.171029449Z"}}');
CREATE TABLE findings (
  audit TEXT NOT NULL, id TEXT NOT NULL, service TEXT NOT NULL,
  first_seen INTEGER NOT NULL, last_seen INTEGER NOT NULL, closed_at INTEGER NOT NULL, body TEXT NOT NULL
, status TEXT NOT NULL DEFAULT '', reason TEXT NOT NULL DEFAULT '', tracking TEXT NOT NULL DEFAULT '{}', first_body TEXT);
INSERT INTO findings VALUES('name:production','9b6a1452ba89','cart',1799094784112177914,0,0,'{"id":"9b6a1452ba89","rule":"missing-service","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"cart","field":"","expected":"at least 1","actual":0,"count":1,"instances":null,"source":{"file":"\u003cstdin\u003e","line":1},"writer":"unknown","first_seen":"0001-01-01T00:00:00Z","message":"no instance is registered","advice":"Start the service or repair its registration, or take it out of the spec if it is retired."}','ongoing','','{"evidence":["specs"],"listed":true,"active_since":"2027-01-04T20:33:04.112177914Z"}',NULL);
INSERT INTO findings VALUES('name:production','079d57fecb01','db',1799094784112177914,1799094784112177914,1799094785171029449,'{"id":"079d57fecb01","rule":"field-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"db","field":"port","expected":5432,"actual":5433,"count":1,"instances":[{"node":"n1","id":"db"}],"source":{"file":"\u003cstdin\u003e","line":1},"writer":"catalog-api","first_seen":"0001-01-01T00:00:00Z","message":"port differs on 1 of 1 instance","advice":"Correct whatever registers the service, or update the spec if the catalog is right."}','resolved','','{"evidence":["specs"],"listed":true,"active_since":"2027-01-04T20:33:04.112177914Z"}',NULL);
INSERT INTO findings VALUES('name:production','22a3091687c0','queue',1799094784112177914,0,0,'{"id":"22a3091687c0","rule":"field-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"queue","field":"port","expected":1,"actual":2,"count":1,"instances":[{"node":"n1","id":"queue"}],"source":{"file":"\u003cstdin\u003e","line":1},"writer":"catalog-api","first_seen":"0001-01-01T00:00:00Z","message":"port differs on 1 of 1 instance","advice":"Correct whatever registers the service, or update the spec if the catalog is right.","waived_for":"being moved","silence_id":"1e9dff35","silenced_until":"2027-01-05T20:33:04.14780705Z"}','ongoing','','{"evidence":["specs"],"listed":true}','{"id":"22a3091687c0","rule":"field-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"queue","field":"port","expected":1,"actual":2,"count":1,"instances":[{"node":"n1","id":"queue"}],"source":{"file":"\u003cstdin\u003e","line":1},"writer":"catalog-api","first_seen":"0001-01-01T00:00:00Z","message":"port differs on 1 of 1 instance","advice":"Correct whatever registers the service, or update the spec if the catalog is right."}');
INSERT INTO findings VALUES('name:production','99b0ba580781','web',1799094784112177914,0,0,'{"id":"99b0ba580781","rule":"field-drift","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"web","field":"port","expected":80,"actual":81,"count":1,"instances":[{"node":"n1","id":"web"}],"source":{"file":"\u003cstdin\u003e","line":1},"writer":"catalog-api","first_seen":"0001-01-01T00:00:00Z","message":"port differs on 1 of 1 instance","advice":"Correct whatever registers the service, or update the spec if the catalog is right."}','ongoing','','{"evidence":["specs"],"listed":true,"active_since":"2027-01-04T20:33:04.112177914Z"}',NULL);
INSERT INTO findings VALUES('name:production','28b840292d93','db',1799094785171029449,0,0,'{"id":"28b840292d93","rule":"unhealthy-service","severity":"error","datacenter":"dc1","partition":"default","namespace":"default","service":"db","field":"","expected":null,"actual":null,"count":1,"instances":[{"node":"n1","id":"db"}],"writer":"catalog-api","first_seen":"0001-01-01T00:00:00Z","message":"the service is down: Consul would hand out none of its 1 instance; failing: \"db\"","advice":"Look at the output of the failing checks, in Consul''s UI or at /v1/health/state/critical, and repair what they report."}','ongoing','','{"listed":true,"active_since":"2027-01-04T20:33:05.171029449Z"}',NULL);
CREATE TABLE IF NOT EXISTS "notifications" (
  audit TEXT NOT NULL, receiver TEXT NOT NULL, body BLOB NOT NULL,
  PRIMARY KEY (audit, receiver)
);
INSERT INTO notifications VALUES('name:production','channel:alerts',X'7b22616c65727473223a7b22323261333039313638376330223a7b2272756c65223a226669656c642d6472696674222c226461746163656e746572223a22646331222c22706172746974696f6e223a2264656661756c74222c226e616d657370616365223a2264656661756c74222c2273657276696365223a227175657565222c226669656c64223a22706f7274222c227365766572697479223a226572726f72222c22746f6c64223a226572726f72222c22746f6c645f6174223a22323032372d30312d30345432303a33333a30342e3132313434343538375a222c22746872656164223a22313739393030303030302e303030313030227d2c22323862383430323932643933223a7b2272756c65223a22756e6865616c7468792d73657276696365222c226461746163656e746572223a22646331222c22706172746974696f6e223a2264656661756c74222c226e616d657370616365223a2264656661756c74222c2273657276696365223a226462222c227365766572697479223a226572726f72222c22746f6c64223a226572726f72222c22746f6c645f6174223a22323032372d30312d30345432303a33333a30352e3137353731353739355a222c22746872656164223a22313739393030303030302e303030313030227d2c22393962306261353830373831223a7b2272756c65223a226669656c642d6472696674222c226461746163656e746572223a22646331222c22706172746974696f6e223a2264656661756c74222c226e616d657370616365223a2264656661756c74222c2273657276696365223a22776562222c226669656c64223a22706f7274222c227365766572697479223a226572726f72222c22746f6c64223a226572726f72222c22746f6c645f6174223a22323032372d30312d30345432303a33333a30342e3132313434343538375a222c22746872656164223a22313739393030303030302e303030313030227d2c22396236613134353262613839223a7b2272756c65223a226d697373696e672d73657276696365222c226461746163656e746572223a22646331222c22706172746974696f6e223a2264656661756c74222c226e616d657370616365223a2264656661756c74222c2273657276696365223a2263617274222c227365766572697479223a226572726f72222c22746f6c64223a226572726f72222c22746f6c645f6174223a22323032372d30312d30345432303a33333a30342e3132313434343538375a222c22746872656164223a22313739393030303030302e303030313030227d7d7d');
CREATE TABLE sensitive (digest INTEGER PRIMARY KEY, marked_at INTEGER NOT NULL);
CREATE TABLE intervals (
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, ended INTEGER NOT NULL, began INTEGER NOT NULL, namespaces TEXT NOT NULL,
  PRIMARY KEY (datacenter, partition, began)
) WITHOUT ROWID;
INSERT INTO intervals VALUES('dc1','default',1799094784093149627,1799094784093149627,'null');
INSERT INTO intervals VALUES('dc1','default',1799094785166166599,1799094785166166599,'null');
CREATE TABLE specs (audit TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO specs VALUES('name:production','{"files":["/srv/auditor/\u003cstdin\u003e"],"jobs":null}');
CREATE TABLE sensitive_fields (
  owner TEXT NOT NULL, path TEXT NOT NULL, prefix TEXT NOT NULL, marked_at INTEGER NOT NULL,
  PRIMARY KEY (owner, path, prefix)
) WITHOUT ROWID;
CREATE TABLE health_changes (
  seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, service TEXT NOT NULL, node TEXT NOT NULL, body TEXT NOT NULL
);
INSERT INTO health_changes VALUES(1,1799094785166166599,'db','n1','{"time":"2027-01-04T20:33:05.166166599Z","since":"2027-01-04T20:33:04.112038846Z","type":"health","datacenter":"dc1","partition":"default","namespace":"default","service":"db","node":"n1","id":"db","changes":[{"field":"health","before":"passing","after":"critical"}],"writer":"catalog-api","health":"critical"}');
CREATE TABLE versioned (
  id INTEGER PRIMARY KEY,
  datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
  ended INTEGER NOT NULL
);
INSERT INTO versioned VALUES(1,'dc1','default','default','service','db',1799094785170943380);
CREATE TABLE versions (object INTEGER NOT NULL, began INTEGER NOT NULL, ended INTEGER NOT NULL, body TEXT NOT NULL);
INSERT INTO versions VALUES(1,0,1799094785166166599,'{"n":"n1","id":"db","p":5433,"w":[1,1],"x":{},"ci":19,"mi":19}');
CREATE TABLE silences (
  id TEXT PRIMARY KEY, selector TEXT NOT NULL, reason TEXT NOT NULL, began INTEGER NOT NULL, ends INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO silences VALUES('1e9dff35','{"service":"queue","datacenter":"","namespace":""}','being moved',1799094784147807050,1799181184147807050);
CREATE TABLE owners (
  audit TEXT NOT NULL, datacenter TEXT NOT NULL, partition TEXT NOT NULL, namespace TEXT NOT NULL, service TEXT NOT NULL,
  owner TEXT NOT NULL, gone_at INTEGER NOT NULL,
  PRIMARY KEY (audit, datacenter, partition, namespace, service)
) WITHOUT ROWID;
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('changes',2);
CREATE INDEX objects_fingerprints ON objects (datacenter, partition, namespace, kind, name, fingerprint);
CREATE INDEX changes_at ON changes (at);
CREATE INDEX changes_service ON changes (service, at);
CREATE INDEX changes_node ON changes (node, at);
CREATE INDEX changes_class ON changes (class, at) WHERE class > 0;
CREATE INDEX findings_service ON findings (service);
CREATE UNIQUE INDEX changes_write ON changes (write) WHERE write IS NOT NULL;
CREATE INDEX intervals_ended ON intervals (ended);
CREATE UNIQUE INDEX findings_open ON findings (audit, id) WHERE closed_at = 0;
CREATE INDEX findings_closed ON findings (closed_at) WHERE closed_at > 0;
CREATE INDEX findings_id ON findings (id, first_seen);
CREATE INDEX health_changes_at ON health_changes (at);
CREATE INDEX health_changes_service ON health_changes (service, at);
CREATE UNIQUE INDEX versioned_key ON versioned (datacenter, partition, namespace, kind, name);
CREATE INDEX versions_ended ON versions (ended, began);
CREATE INDEX versions_object ON versions (object, ended, began);
CREATE INDEX silences_ends ON silences (ends);
COMMIT;
