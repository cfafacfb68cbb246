BEGIN TRANSACTION;
CREATE TABLE attempts (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, feed_id TEXT NOT NULL, number BIGINT NOT NULL, attempt TEXT, UNIQUE (feed_id, number));
INSERT INTO "attempts" VALUES(1,'acme',1,'{"status":{"state":"finished","feed_id":"acme","download_id":"ae5d239e94455d48470191f256b60000","date":"2023-11-14T22:13:20Z","checksum":"a8e4b198048ce5c82466526a0e42266a","version":"v1","changed":true},"duration":0.0,"bytes":25}');
INSERT INTO "attempts" VALUES(2,'acme',2,'{"status":{"state":"finished","feed_id":"acme","download_id":"c3687cc158060f8ce1b82c7039910000","date":"2023-11-14T22:13:20Z","checksum":"adb30bd9057fe414815a8fbc5406d103","version":"v2","changed":true},"duration":0.0,"bytes":36}');
INSERT INTO "attempts" VALUES(3,'b\xfccher',1,'{"status":{"state":"finished","feed_id":"b\u00fccher","download_id":"d2ea412fd6ff1391a036fa2c0b900000","date":"2023-11-14T22:13:20Z","checksum":"4779c1d5715e388df5cec646625ed714","version":"v1","changed":true},"duration":0.0,"bytes":113}');
INSERT INTO "attempts" VALUES(4,'b\xfccher',2,'{"status":{"state":"failed","feed_id":"b\u00fccher","download_id":"50c1cae7a283b704b82dd03020bd0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it shrank from 113 to 25 bytes, more than `max_shrink` allows; it is held, and `accept` publishes it","error_code":"feed_shrank","retry_at":"2023-11-14T22:14:20Z"},"duration":0.0,"bytes":25}');
INSERT INTO "attempts" VALUES(5,'busy',1,'{"status":{"state":"failed","feed_id":"busy","download_id":"f219e67386c1e5541d601c230b090000","date":"2023-11-14T22:13:20Z","error_message":"feed ''busy'': https://shop.example answered 429 Too Many Requests; it asks for a pause of 600 s","error_code":"source_unavailable","retry_at":"2023-11-14T22:23:20Z"},"duration":0.0,"bytes":0}');
CREATE TABLE couriers (target TEXT PRIMARY KEY, owner TEXT NOT NULL);
INSERT INTO "couriers" VALUES('3d012d13ca8a950aa3918260b3d89708','5011-12-5aa34f72df95');
CREATE TABLE feeds (
    feed_id TEXT PRIMARY KEY, state TEXT NOT NULL, newest BIGINT,
    owner TEXT, wanted_from TEXT, running_on TEXT, held TEXT);
INSERT INTO "feeds" VALUES('acme','{"check":{"fingerprint":"737cac8a747e023868ce1d6973fc7297","version":2,"download_id":"c3687cc158060f8ce1b82c7039910000","checked_at":1700000000.0,"transferred_at":1700000000.0,"validators":{"etag":"\"2\"","place":"48a984"},"stamp":"2320726-36-1798722743432266679","failure":null,"failures":0,"failed_at":0,"retry_at":0},"claim":null,"held":null,"last":{"state":"finished","feed_id":"acme","download_id":"c3687cc158060f8ce1b82c7039910000","date":"2023-11-14T22:13:20Z","checksum":"adb30bd9057fe414815a8fbc5406d103","version":"v2","changed":true},"keep":5,"versions":2,"attempts":2,"streak":0}',2,NULL,NULL,NULL,NULL);
INSERT INTO "feeds" VALUES('b\xfccher','{"check":{"fingerprint":"54ba3e81361f3f0045f8b93971728b57","version":1,"download_id":"d2ea412fd6ff1391a036fa2c0b900000","checked_at":1700000000.0,"transferred_at":1700000000.0,"validators":{},"stamp":"2320725-113-1798722743440383596","failure":{"state":"failed","feed_id":"b\u00fccher","download_id":"50c1cae7a283b704b82dd03020bd0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it shrank from 113 to 25 bytes, more than `max_shrink` allows; it is held, and `accept` publishes it","error_code":"feed_shrank","retry_at":"2023-11-14T22:14:20Z"},"failures":1,"failed_at":1700000000.0,"retry_at":1700000060.0},"claim":null,"held":{"content":{"name":"a8e4b198048ce5c82466526a0e42266a","size":25,"crc":2215582134},"fingerprint":"54ba3e81361f3f0045f8b93971728b57"},"last":{"state":"failed","feed_id":"b\u00fccher","download_id":"50c1cae7a283b704b82dd03020bd0000","date":"2023-11-14T22:13:20Z","error_message":"feed ''b\u00fccher'': it shrank from 113 to 25 bytes, more than `max_shrink` allows; it is held, and `accept` publishes it","error_code":"feed_shrank","retry_at":"2023-11-14T22:14:20Z"},"keep":5,"versions":1,"attempts":2,"streak":1}',1,NULL,NULL,NULL,'a8e4b198048ce5c82466526a0e42266a');
INSERT INTO "feeds" VALUES('busy','{"check":{"fingerprint":"9afefefd679866a1941a17d8a0c34b96","version":0,"download_id":"","checked_at":0,"transferred_at":0,"validators":{},"stamp":"","failure":{"state":"failed","feed_id":"busy","download_id":"f219e67386c1e5541d601c230b090000","date":"2023-11-14T22:13:20Z","error_message":"feed ''busy'': https://shop.example answered 429 Too Many Requests; it asks for a pause of 600 s","error_code":"source_unavailable","retry_at":"2023-11-14T22:23:20Z"},"failures":1,"failed_at":1700000000.0,"retry_at":1700000600.0},"claim":null,"held":null,"last":{"state":"failed","feed_id":"busy","download_id":"f219e67386c1e5541d601c230b090000","date":"2023-11-14T22:13:20Z","error_message":"feed ''busy'': https://shop.example answered 429 Too Many Requests; it asks for a pause of 600 s","error_code":"source_unavailable","retry_at":"2023-11-14T22:23:20Z"},"keep":5,"versions":0,"attempts":1,"streak":1}',NULL,NULL,NULL,NULL,NULL);
CREATE TABLE meta (format INTEGER NOT NULL, salt TEXT NOT NULL);
INSERT INTO "meta" VALUES(1,'8aff3bea219ed19b9230ef6b18441a05');
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, feed_id TEXT NOT NULL, body TEXT NOT NULL, new_version INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0, due DOUBLE PRECISION NOT NULL DEFAULT 0);
INSERT INTO "outbox" VALUES(1,'3d012d13ca8a950aa3918260b3d89708','acme','{"state":"finished","feed_id":"acme","download_id":"ae5d239e94455d48470191f256b60000","date":"2023-11-14T22:13:20Z","checksum":"a8e4b198048ce5c82466526a0e42266a","version":"v1","changed":true}',1,1,1700000000.25);
INSERT INTO "outbox" VALUES(2,'3d012d13ca8a950aa3918260b3d89708+','acme','{"state":"finished","feed_id":"acme","download_id":"c3687cc158060f8ce1b82c7039910000","date":"2023-11-14T22:13:20Z","checksum":"adb30bd9057fe414815a8fbc5406d103","version":"v2","changed":true}',1,0,0.0);
INSERT INTO "outbox" VALUES(3,'3d012d13ca8a950aa3918260b3d89708','b\xfccher','{"state":"finished","feed_id":"b\u00fccher","download_id":"d2ea412fd6ff1391a036fa2c0b900000","date":"2023-11-14T22:13:20Z","checksum":"4779c1d5715e388df5cec646625ed714","version":"v1","changed":true}',1,0,0.0);
CREATE TABLE pauses (host TEXT PRIMARY KEY, until DOUBLE PRECISION NOT NULL);
INSERT INTO "pauses" VALUES('shop.example',1700000600.0);
CREATE TABLE trash (object TEXT PRIMARY KEY, due DOUBLE PRECISION NOT NULL);
CREATE TABLE versions (
    feed_id TEXT NOT NULL, number BIGINT NOT NULL, date DOUBLE PRECISION NOT NULL,
    object TEXT NOT NULL, size BIGINT NOT NULL, crc BIGINT NOT NULL, PRIMARY KEY (feed_id, number));
INSERT INTO "versions" VALUES('acme',1,1700000000.0,'a8e4b198048ce5c82466526a0e42266a',25,2215582134);
INSERT INTO "versions" VALUES('acme',2,1700000000.0,'adb30bd9057fe414815a8fbc5406d103',36,3446255095);
INSERT INTO "versions" VALUES('b\xfccher',1,1700000000.0,'4779c1d5715e388df5cec646625ed714',113,1594047871);
CREATE INDEX feeds_owner ON feeds (owner) WHERE owner IS NOT NULL;
CREATE INDEX feeds_wanted ON feeds (wanted_from) WHERE wanted_from IS NOT NULL;
CREATE INDEX feeds_running ON feeds (running_on) WHERE running_on IS NOT NULL;
CREATE INDEX feeds_held ON feeds (held) WHERE held IS NOT NULL;
CREATE INDEX versions_object ON versions (object);
CREATE INDEX outbox_order ON outbox (target, seq);
CREATE INDEX outbox_feed ON outbox (target, feed_id, seq);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('attempts',5);
INSERT INTO "sqlite_sequence" VALUES('outbox',3);
COMMIT;
