-- A cache as feedkit 0.3.0 wrote it. It never changes. The packed files are at its end, and tests/cache/test_format.py
-- has the plain ones.
BEGIN TRANSACTION;
CREATE TABLE alert_targets (target TEXT PRIMARY KEY, seen DOUBLE PRECISION NOT NULL);
INSERT INTO "alert_targets" VALUES('bfef488ffcea525a2229218d398703af',1700000000.0);
CREATE TABLE attempts (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, feed_id TEXT NOT NULL, number BIGINT NOT NULL, attempt TEXT, UNIQUE (feed_id, number));
INSERT INTO "attempts" VALUES(1,'acme',1,'{"status":{"state":"finished","feed_id":"acme","download_id":"4a37457537a5f0a0e0fdf5ce99460000","date":"2023-11-14T22:13:20Z","checksum":"1b8242ed1789675771161ac842876ef8","version":"v1","changed":true},"duration":0.0,"bytes":384}');
INSERT INTO "attempts" VALUES(2,'acme',2,'{"status":{"state":"finished","feed_id":"acme","download_id":"6cdcb679bc2bf853c9808a864a0c0000","date":"2023-11-14T22:13:20Z","checksum":"3f540f4dde1538add3aafb64854403c8","version":"v2","changed":true},"duration":0.0,"bytes":397}');
INSERT INTO "attempts" VALUES(3,'acme',3,'{"status":{"state":"finished","feed_id":"acme","download_id":"d159473bb1036b4f0f42645d0eab0000","date":"2023-11-14T22:13:20Z","checksum":"2efcc16edd2f907f27a283447f5890b9","version":"v3","changed":true},"duration":0.0,"bytes":410}');
INSERT INTO "attempts" VALUES(4,'acme',4,'{"status":{"state":"finished","feed_id":"acme","download_id":"da59cee893cd183bcbb34992dd810000","date":"2023-11-14T22:13:20Z","checksum":"a6a71253738c59ca1ed92f38d8a646f9","version":"v4","changed":true},"duration":0.0,"bytes":423}');
INSERT INTO "attempts" VALUES(5,'b\xfccher',1,'{"status":{"state":"finished","feed_id":"b\u00fccher","download_id":"b12d61be67b3686eb0f39f7e051f0000","date":"2023-11-14T22:13:20Z","checksum":"df5dc8740e7b733f60305bab375e684c","version":"v1","changed":true},"duration":0.0,"bytes":774}');
INSERT INTO "attempts" VALUES(6,'b\xfccher',2,'{"status":{"state":"failed","feed_id":"b\u00fccher","download_id":"e76d4b4c1357920c59691f7f137e0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it has 1 of the last version''s 60 rows; it is held, and `accept` publishes it","error_code":"feed_shrank","error":{"finding":"it has 1 of the last version''s 60 rows","advice":"","setting":null,"value":null,"held":true,"own_fault":false},"retry_at":"2023-11-14T22:14:20Z"},"duration":0.0,"bytes":25,"transient":false,"retry_after":0}');
INSERT INTO "attempts" VALUES(7,'paused',1,'{"status":{"state":"finished","feed_id":"paused","download_id":"b561ff95d5b9cd7827429e63bb870000","date":"2023-11-14T22:13:20Z","checksum":"c12c72422a92a2d3675d37375d117d72","version":"v1","changed":true},"duration":0.0,"bytes":47}');
INSERT INTO "attempts" VALUES(8,'paused',2,'{"status":{"state":"finished","feed_id":"paused","download_id":"5e63ec95415dc522518bedfdcf3e0000","date":"2023-11-14T22:13:20Z","checksum":"db6ac4be54da50655d0d7869762051d3","version":"v2","changed":true},"duration":0.0,"bytes":58}');
INSERT INTO "attempts" VALUES(9,'paused',3,'{"status":{"state":"finished","feed_id":"paused","download_id":"bc8c5383f186e33b484efa76deca0000","date":"2023-11-14T22:13:20Z","checksum":"c12c72422a92a2d3675d37375d117d72","version":"v3","changed":true},"duration":0.0,"bytes":0,"origin":"rollback"}');
CREATE TABLE couriers (target TEXT PRIMARY KEY, owner TEXT NOT NULL);
INSERT INTO "couriers" VALUES('bfef488ffcea525a2229218d398703af','24699-7-efc82deb553a');
CREATE TABLE disk_usage (all_bytes BIGINT NOT NULL, needed_bytes BIGINT NOT NULL);
INSERT INTO "disk_usage" VALUES(1771,1327);
CREATE TABLE events (
            feed_id TEXT NOT NULL, number BIGINT NOT NULL, attempt TEXT NOT NULL, count BIGINT NOT NULL DEFAULT 1,
            first_date TEXT, failed INTEGER, date DOUBLE PRECISION, PRIMARY KEY (feed_id, number));
INSERT INTO "events" VALUES('acme',1,'{"status":{"state":"finished","feed_id":"acme","download_id":"4a37457537a5f0a0e0fdf5ce99460000","date":"2023-11-14T22:13:20Z","checksum":"1b8242ed1789675771161ac842876ef8","version":"v1","changed":true},"duration":0.0,"bytes":384}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
INSERT INTO "events" VALUES('acme',2,'{"status":{"state":"finished","feed_id":"acme","download_id":"6cdcb679bc2bf853c9808a864a0c0000","date":"2023-11-14T22:13:20Z","checksum":"3f540f4dde1538add3aafb64854403c8","version":"v2","changed":true},"duration":0.0,"bytes":397}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
INSERT INTO "events" VALUES('acme',3,'{"status":{"state":"finished","feed_id":"acme","download_id":"d159473bb1036b4f0f42645d0eab0000","date":"2023-11-14T22:13:20Z","checksum":"2efcc16edd2f907f27a283447f5890b9","version":"v3","changed":true},"duration":0.0,"bytes":410}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
INSERT INTO "events" VALUES('acme',4,'{"status":{"state":"finished","feed_id":"acme","download_id":"da59cee893cd183bcbb34992dd810000","date":"2023-11-14T22:13:20Z","checksum":"a6a71253738c59ca1ed92f38d8a646f9","version":"v4","changed":true},"duration":0.0,"bytes":423}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
INSERT INTO "events" VALUES('b\xfccher',1,'{"status":{"state":"finished","feed_id":"b\u00fccher","download_id":"b12d61be67b3686eb0f39f7e051f0000","date":"2023-11-14T22:13:20Z","checksum":"df5dc8740e7b733f60305bab375e684c","version":"v1","changed":true},"duration":0.0,"bytes":774}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
INSERT INTO "events" VALUES('b\xfccher',2,'{"status":{"state":"failed","feed_id":"b\u00fccher","download_id":"e76d4b4c1357920c59691f7f137e0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it has 1 of the last version''s 60 rows; it is held, and `accept` publishes it","error_code":"feed_shrank","error":{"finding":"it has 1 of the last version''s 60 rows","advice":"","setting":null,"value":null,"held":true,"own_fault":false},"retry_at":"2023-11-14T22:14:20Z"},"duration":0.0,"bytes":25,"transient":false,"retry_after":0}',1,'2023-11-14T22:13:20Z',1,1700000000.0);
INSERT INTO "events" VALUES('paused',1,'{"status":{"state":"finished","feed_id":"paused","download_id":"b561ff95d5b9cd7827429e63bb870000","date":"2023-11-14T22:13:20Z","checksum":"c12c72422a92a2d3675d37375d117d72","version":"v1","changed":true},"duration":0.0,"bytes":47}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
INSERT INTO "events" VALUES('paused',2,'{"status":{"state":"finished","feed_id":"paused","download_id":"5e63ec95415dc522518bedfdcf3e0000","date":"2023-11-14T22:13:20Z","checksum":"db6ac4be54da50655d0d7869762051d3","version":"v2","changed":true},"duration":0.0,"bytes":58}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
INSERT INTO "events" VALUES('paused',3,'{"status":{"state":"finished","feed_id":"paused","download_id":"bc8c5383f186e33b484efa76deca0000","date":"2023-11-14T22:13:20Z","checksum":"c12c72422a92a2d3675d37375d117d72","version":"v3","changed":true},"duration":0.0,"bytes":0,"origin":"rollback"}',1,'2023-11-14T22:13:20Z',0,1700000000.0);
CREATE TABLE feeds (
    feed_id TEXT PRIMARY KEY, state TEXT NOT NULL, newest BIGINT,
    owner TEXT, wanted_from TEXT, running_on TEXT, held TEXT);
INSERT INTO "feeds" VALUES('acme','{"check":{"fingerprint":"0b92f6a3fb0f55c5dbdaa50d87da7b36","version":4,"download_id":"da59cee893cd183bcbb34992dd810000","began_at":1700000000.0,"checked_at":1700000000.0,"transferred_at":1700000000.0,"validators":{"etag":"\"33\"","place":"48a984"},"stamp":"2419723-423-1798944676561551772"},"claim":null,"held":null,"baseline":{"part":"3adf8959a407e5f60c687c3d85498b11","content":{"name":"a6a71253738c59ca1ed92f38d8a646f9","size":423,"crc":1007361764},"shape":"{\"format\":\"table\",\"count\":33,\"fields\":[\"id\",\"name\",\"price\"],\"revision\":2}"},"last":{"state":"finished","feed_id":"acme","download_id":"da59cee893cd183bcbb34992dd810000","date":"2023-11-14T22:13:20Z","checksum":"a6a71253738c59ca1ed92f38d8a646f9","version":"v4","changed":true},"keep":5,"keep_for":0,"pruned":0,"versions":4,"attempts":4,"succeeded_at":1700000000.0,"streak":0,"due_at":1700000300.0,"key":["id","name"],"ignore_fields":["time"],"host":"shop.example","keeps_month":true,"queued_up_to":3}',4,NULL,NULL,NULL,NULL);
INSERT INTO "feeds" VALUES('b\xfccher','{"check":{"fingerprint":"207c1949b8444194687134c5d51274d7","version":1,"download_id":"b12d61be67b3686eb0f39f7e051f0000","began_at":1700000000.0,"checked_at":1700000000.0,"transferred_at":1700000000.0,"validators":{},"stamp":"2419724-774-1798944676566072372","failure":{"state":"failed","feed_id":"b\u00fccher","download_id":"e76d4b4c1357920c59691f7f137e0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it has 1 of the last version''s 60 rows; it is held, and `accept` publishes it","error_code":"feed_shrank","error":{"finding":"it has 1 of the last version''s 60 rows","advice":"","setting":null,"value":null,"held":true,"own_fault":false},"retry_at":"2023-11-14T22:14:20Z"},"failures":1,"transient":false,"retry_after":0,"failed_at":1700000000.0,"retry_at":1700000060.0},"claim":null,"held":{"content":{"name":"a8e4b198048ce5c82466526a0e42266a","size":25,"crc":2215582134},"fingerprint":"207c1949b8444194687134c5d51274d7","date":1700000000.0,"code":"feed_shrank","error":{"finding":"it has 1 of the last version''s 60 rows","advice":"","setting":null,"value":null,"held":true,"own_fault":false},"validators":{},"transferred_at":1700000000.0,"part":"3adf8959a407e5f60c687c3d85498b11","shape":"{\"format\":\"table\",\"count\":1,\"fields\":[\"id\",\"name\",\"price\"],\"revision\":2}","has_records":true,"field":null,"judged_by":"","scheduled_at":0,"cooldown":300},"baseline":{"part":"3adf8959a407e5f60c687c3d85498b11","content":{"name":"df5dc8740e7b733f60305bab375e684c","size":774,"crc":2967635394},"shape":"{\"format\":\"text\",\"revision\":2}"},"last":{"state":"failed","feed_id":"b\u00fccher","download_id":"e76d4b4c1357920c59691f7f137e0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it has 1 of the last version''s 60 rows; it is held, and `accept` publishes it","error_code":"feed_shrank","error":{"finding":"it has 1 of the last version''s 60 rows","advice":"","setting":null,"value":null,"held":true,"own_fault":false},"retry_at":"2023-11-14T22:14:20Z"},"keep":5,"keep_for":0,"pruned":0,"versions":1,"attempts":2,"succeeded_at":1700000000.0,"streak":1,"due_at":1700000300.0,"failing_since":"2023-11-14T22:13:20Z","last_failure":{"state":"failed","feed_id":"b\u00fccher","download_id":"e76d4b4c1357920c59691f7f137e0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it has 1 of the last version''s 60 rows; it is held, and `accept` publishes it","error_code":"feed_shrank","error":{"finding":"it has 1 of the last version''s 60 rows","advice":"","setting":null,"value":null,"held":true,"own_fault":false},"retry_at":"2023-11-14T22:14:20Z"},"trouble":"held","host":"shop.example","keeps_month":true}',1,NULL,NULL,NULL,'a8e4b198048ce5c82466526a0e42266a');
INSERT INTO "feeds" VALUES('paused','{"check":{"fingerprint":"","version":0,"download_id":"","began_at":0,"checked_at":0,"transferred_at":0,"validators":{},"stamp":""},"claim":null,"held":null,"baseline":{"part":"3adf8959a407e5f60c687c3d85498b11","content":{"name":"c12c72422a92a2d3675d37375d117d72","size":47,"crc":3960675823},"shape":null},"last":{"state":"finished","feed_id":"paused","download_id":"bc8c5383f186e33b484efa76deca0000","date":"2023-11-14T22:13:20Z","checksum":"c12c72422a92a2d3675d37375d117d72","version":"v3","changed":true},"keep":5,"keep_for":0,"pruned":0,"versions":3,"attempts":3,"succeeded_at":1700000000.0,"streak":0,"due_at":1700000000.0,"host":"shop.example","paused":true,"keeps_month":true,"queued_up_to":2,"rolled_back":[{"name":"db6ac4be54da50655d0d7869762051d3","size":58,"crc":1098402991}]}',3,NULL,NULL,NULL,NULL);
CREATE TABLE meta (format INTEGER NOT NULL, salt TEXT NOT NULL);
INSERT INTO "meta" VALUES(3,'177ccba5bb094a1eb95e5e83bdf53f3d');
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, feed_id TEXT NOT NULL, body TEXT NOT NULL, new_version INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0, due DOUBLE PRECISION NOT NULL DEFAULT 0);
INSERT INTO "outbox" VALUES(1,'bfef488ffcea525a2229218d398703af','b\xfccher','{"feed_id":"b\u00fccher","event":"held","host":"shop.example","status":{"state":"failed","feed_id":"b\u00fccher","download_id":"e76d4b4c1357920c59691f7f137e0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it has 1 of the last version''s 60 rows; it is held, and `accept` publishes it","error_code":"feed_shrank","error":{"finding":"it has 1 of the last version''s 60 rows","advice":"","setting":null,"value":null,"held":true,"own_fault":false},"retry_at":"2023-11-14T22:14:20Z"}}',0,1,1700000004.0);
CREATE TABLE packs (
            object TEXT PRIMARY KEY, size BIGINT NOT NULL, base TEXT, next_base TEXT, has_plain INTEGER NOT NULL);
INSERT INTO "packs" VALUES('2efcc16edd2f907f27a283447f5890b9',185,NULL,NULL,0);
INSERT INTO "packs" VALUES('3f540f4dde1538add3aafb64854403c8',83,'2efcc16edd2f907f27a283447f5890b9',NULL,0);
INSERT INTO "packs" VALUES('1b8242ed1789675771161ac842876ef8',83,'3f540f4dde1538add3aafb64854403c8',NULL,0);
INSERT INTO "packs" VALUES('db6ac4be54da50655d0d7869762051d3',96,NULL,NULL,0);
INSERT INTO "packs" VALUES('c12c72422a92a2d3675d37375d117d72',80,'db6ac4be54da50655d0d7869762051d3',NULL,1);
CREATE TABLE pauses (host TEXT PRIMARY KEY, until DOUBLE PRECISION NOT NULL, since DOUBLE PRECISION NOT NULL DEFAULT 0);
CREATE TABLE positions (
            reader TEXT NOT NULL, feed_id TEXT NOT NULL, every_version INTEGER NOT NULL, finished BIGINT NOT NULL,
            since DOUBLE PRECISION, holder TEXT NOT NULL, taken BIGINT NOT NULL, previous BIGINT NOT NULL,
            diffed_by TEXT NOT NULL, unfinished BIGINT NOT NULL, afresh INTEGER NOT NULL,
            PRIMARY KEY (reader, feed_id));
INSERT INTO "positions" VALUES('db','acme',0,2,1700000000.0,'',0,2,'["[\"id\", \"name\"]"]',0,0);
CREATE TABLE readers (reader TEXT PRIMARY KEY, all_feeds INTEGER NOT NULL, every_version INTEGER NOT NULL);
INSERT INTO "readers" VALUES('db',0,0);
CREATE TABLE to_pack (
            feed_id TEXT NOT NULL, owner TEXT NOT NULL, from_number BIGINT NOT NULL, bytes BIGINT NOT NULL,
            since DOUBLE PRECISION NOT NULL, PRIMARY KEY (feed_id, owner));
CREATE TABLE trash (object TEXT PRIMARY KEY, due DOUBLE PRECISION NOT NULL);
CREATE TABLE versions (
    feed_id TEXT NOT NULL, number BIGINT NOT NULL, date DOUBLE PRECISION NOT NULL,
    object TEXT NOT NULL, size BIGINT NOT NULL, crc BIGINT NOT NULL, spare INTEGER NOT NULL DEFAULT 1, origin TEXT NOT NULL DEFAULT 'download', replaced_at DOUBLE PRECISION, PRIMARY KEY (feed_id, number));
INSERT INTO "versions" VALUES('acme',1,1700000000.0,'1b8242ed1789675771161ac842876ef8',384,4245093311,1,'download',1700000000.0);
INSERT INTO "versions" VALUES('acme',2,1700000000.0,'3f540f4dde1538add3aafb64854403c8',397,586215536,0,'download',1700000000.0);
INSERT INTO "versions" VALUES('acme',3,1700000000.0,'2efcc16edd2f907f27a283447f5890b9',410,2605386695,1,'download',1700000000.0);
INSERT INTO "versions" VALUES('acme',4,1700000000.0,'a6a71253738c59ca1ed92f38d8a646f9',423,1007361764,0,'download',NULL);
INSERT INTO "versions" VALUES('b\xfccher',1,1700000000.0,'df5dc8740e7b733f60305bab375e684c',774,2967635394,0,'download',NULL);
INSERT INTO "versions" VALUES('paused',1,1700000000.0,'c12c72422a92a2d3675d37375d117d72',47,3960675823,1,'download',1700000000.0);
INSERT INTO "versions" VALUES('paused',2,1700000000.0,'db6ac4be54da50655d0d7869762051d3',58,1098402991,1,'download',1700000000.0);
INSERT INTO "versions" VALUES('paused',3,1700000000.0,'c12c72422a92a2d3675d37375d117d72',47,3960675823,0,'rollback',NULL);
CREATE INDEX feeds_owner ON feeds (owner) WHERE owner IS NOT NULL;
CREATE INDEX feeds_wanted ON feeds (wanted_from) WHERE wanted_from IS NOT NULL;
CREATE INDEX feeds_running ON feeds (running_on) WHERE running_on IS NOT NULL;
CREATE INDEX feeds_held ON feeds (held) WHERE held IS NOT NULL;
CREATE INDEX versions_object ON versions (object);
CREATE INDEX outbox_order ON outbox (target, seq);
CREATE INDEX outbox_feed ON outbox (target, feed_id, seq);
CREATE INDEX versions_spare ON versions (date, feed_id, number) WHERE spare = 1;
CREATE INDEX versions_date ON versions (feed_id, date);
CREATE INDEX packs_base ON packs (base) WHERE base IS NOT NULL;
CREATE INDEX packs_next_base ON packs (next_base) WHERE next_base IS NOT NULL;
CREATE INDEX to_pack_owner ON to_pack (owner);
CREATE INDEX positions_feed ON positions (feed_id);
CREATE INDEX positions_waiting ON positions (reader, since) WHERE since IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('attempts',9);
INSERT INTO "sqlite_sequence" VALUES('outbox',1);
COMMIT;
-- objects/1b8242ed1789675771161ac842876ef8.zst 502a4d1835000000336635343066346464653135333861646433616166623634383534343033633820302033393720323220302032633566353830310a28b52ffd6480004500000001007d90ea02023bf0c876
-- objects/2efcc16edd2f907f27a283447f5890b9.zst 502a4d18150000002d203020302031353620302036333832316665660a28b52ffd649a0075040072c713159045e9682dee0d959919daf67f23f1a19599216709a66aa8f19c73feffffffff499224499224c9a2ae12ea12843ae4a0ee30a8330aea8a43dd99ba491d4dd55023a8238c02580a8429820e16580234a841d0d1fb774023497b1070623e369c24c34531dc0b81900621c80201c8cffcf6e1cb1ebdf3c073b75d5227816ecd2d9f97033fadd0652c6958abd5429f34
-- objects/3f540f4dde1538add3aafb64854403c8.zst 502a4d1835000000326566636331366564643266393037663237613238333434376635383930623920302034313020323220302030323835383362650a28b52ffd648d004500000001008a9dea0202813cc862
-- objects/c12c72422a92a2d3675d37375d117d72.zst 502a4d18340000006462366163346265353464613530363535643064373836393736323035316433203020353820323020302062363661646533300a28b52ffd242f3d0000000100f4480101e71be1ac
-- objects/db6ac4be54da50655d0d7869762051d3.zst 502a4d18140000002d2030203020363820302061376234623966640a28b52ffd243abd0100e40269642c6e616d652c70726963650a302c612d302c392e39390a312c612d31322c612d32332c612d332c392e39390a020060683d14271e4e9f07
