-- A run store of format version 1: a finished run, a sweep and a parked run. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE events (
    seq   INTEGER PRIMARY KEY AUTOINCREMENT,
    run   TEXT NOT NULL,
    sweep TEXT,                    -- set for a worker's events, which are also its sweep's
    event TEXT NOT NULL            -- JSON
);
INSERT INTO "events" VALUES(1,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.331143575Z","run":"ejt6kjg5","event":"pod_status","status":"creating","name":"overbrainer-ejt6kjg5-1","gpu_type":"NVIDIA A40"}');
INSERT INTO "events" VALUES(2,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.336910976Z","run":"ejt6kjg5","event":"pod_status","status":"created","pod_id":"lt4vq4fwvivv4s","gpu_type":"NVIDIA A40","data_center":"EU-RO-1","cost_per_hour":0.59}');
INSERT INTO "events" VALUES(3,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.613578632Z","run":"ejt6kjg5","event":"pod_status","status":"ready","pod_id":"lt4vq4fwvivv4s","after":0.282,"deadline":"2027-01-04T18:02:39.776143575Z"}');
INSERT INTO "events" VALUES(4,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.657392525Z","run":"ejt6kjg5","event":"job_started"}');
INSERT INTO "events" VALUES(5,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.811335387Z","run":"ejt6kjg5","event":"job_ended","exit_code":3,"cause":"exited"}');
INSERT INTO "events" VALUES(6,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.863445432Z","run":"ejt6kjg5","event":"results","files":1,"bytes":2,"complete":true}');
INSERT INTO "events" VALUES(7,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.863445432Z","run":"ejt6kjg5","event":"pod_status","status":"deleting","pod_id":"lt4vq4fwvivv4s","reason":"retrieved"}');
INSERT INTO "events" VALUES(8,'ejt6kjg5',NULL,'{"at":"2027-01-04T16:23:40.870930214Z","run":"ejt6kjg5","event":"pod_status","status":"deleted","pod_id":"lt4vq4fwvivv4s","uptime":0.539,"estimated_spend":0.000091}');
INSERT INTO "events" VALUES(9,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:40.905367939Z","run":"yspffjye","event":"pod_status","status":"creating","name":"overbrainer-yspffjye-1","gpu_type":"NVIDIA A40"}');
INSERT INTO "events" VALUES(10,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:40.910730294Z","run":"yspffjye","event":"pod_status","status":"created","pod_id":"8qzlwoszuqq7ca","gpu_type":"NVIDIA A40","data_center":"EU-RO-1","cost_per_hour":0.59}');
INSERT INTO "events" VALUES(11,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:41.257720266Z","run":"yspffjye","event":"pod_status","status":"ready","pod_id":"8qzlwoszuqq7ca","after":0.352,"deadline":"2027-01-04T17:23:18.402400627Z"}');
INSERT INTO "events" VALUES(12,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:41.304107265Z","run":"yspffjye","event":"job_started"}');
INSERT INTO "events" VALUES(13,'6cr5hwec',NULL,'{"at":"2027-01-04T16:23:41.435408118Z","run":"6cr5hwec","event":"job","number":1,"name":null,"parameters":{"A":"1"},"folder":"1-A=1","template":0,"attempts":1,"state":"running","worker":"yspffjye","since":"2027-01-04T16:23:41.435406916Z"}');
INSERT INTO "events" VALUES(14,'6cr5hwec',NULL,'{"at":"2027-01-04T16:23:41.603237206Z","run":"6cr5hwec","event":"job","number":1,"name":null,"parameters":{"A":"1"},"folder":"1-A=1","template":0,"attempts":1,"state":"ended","worker":"yspffjye","exit_code":0,"cause":"exited","time":0.02,"cost":4e-6,"results":null}');
INSERT INTO "events" VALUES(15,'6cr5hwec',NULL,'{"at":"2027-01-04T16:23:41.605577802Z","run":"6cr5hwec","event":"job","number":2,"name":null,"parameters":{"A":"2"},"folder":"2-A=2","template":0,"attempts":1,"state":"running","worker":"yspffjye","since":"2027-01-04T16:23:41.605575318Z"}');
INSERT INTO "events" VALUES(16,'6cr5hwec',NULL,'{"at":"2027-01-04T16:23:41.738889631Z","run":"6cr5hwec","event":"job","number":1,"name":null,"parameters":{"A":"1"},"folder":"1-A=1","template":0,"attempts":1,"state":"ended","worker":"yspffjye","exit_code":0,"cause":"exited","time":0.02,"cost":4e-6,"results":{"files":1,"bytes":2,"complete":true}}');
INSERT INTO "events" VALUES(17,'6cr5hwec',NULL,'{"at":"2027-01-04T16:23:41.770590601Z","run":"6cr5hwec","event":"job","number":2,"name":null,"parameters":{"A":"2"},"folder":"2-A=2","template":0,"attempts":1,"state":"ended","worker":"yspffjye","exit_code":0,"cause":"exited","time":0.06,"cost":0.000011,"results":null}');
INSERT INTO "events" VALUES(18,'6cr5hwec',NULL,'{"at":"2027-01-04T16:23:41.832059277Z","run":"6cr5hwec","event":"job","number":2,"name":null,"parameters":{"A":"2"},"folder":"2-A=2","template":0,"attempts":1,"state":"ended","worker":"yspffjye","exit_code":0,"cause":"exited","time":0.06,"cost":0.000011,"results":{"files":1,"bytes":2,"complete":true}}');
INSERT INTO "events" VALUES(19,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:41.843598346Z","run":"yspffjye","event":"job_ended","exit_code":0,"cause":"exited"}');
INSERT INTO "events" VALUES(20,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:41.844350793Z","run":"yspffjye","event":"results","files":0,"bytes":0,"complete":true}');
INSERT INTO "events" VALUES(21,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:41.844350793Z","run":"yspffjye","event":"pod_status","status":"deleting","pod_id":"8qzlwoszuqq7ca","reason":"retrieved"}');
INSERT INTO "events" VALUES(22,'yspffjye','6cr5hwec','{"at":"2027-01-04T16:23:41.85234354Z","run":"yspffjye","event":"pod_status","status":"deleted","pod_id":"8qzlwoszuqq7ca","uptime":0.946,"estimated_spend":0.000159}');
INSERT INTO "events" VALUES(23,'w3fzrqck',NULL,'{"at":"2027-01-04T16:23:41.892166535Z","run":"w3fzrqck","event":"pod_status","status":"creating","name":"overbrainer-w3fzrqck-1","gpu_type":"NVIDIA A40"}');
INSERT INTO "events" VALUES(24,'w3fzrqck',NULL,'{"at":"2027-01-04T16:23:41.899721095Z","run":"w3fzrqck","event":"pod_status","status":"created","pod_id":"vhxey2imhfcshp","gpu_type":"NVIDIA A40","data_center":"EU-RO-1","cost_per_hour":0.59}');
INSERT INTO "events" VALUES(25,'w3fzrqck',NULL,'{"at":"2027-01-04T16:23:42.164920288Z","run":"w3fzrqck","event":"pod_status","status":"ready","pod_id":"vhxey2imhfcshp","after":0.272,"deadline":"2027-01-04T17:23:19.392166535Z"}');
INSERT INTO "events" VALUES(26,'w3fzrqck',NULL,'{"at":"2027-01-04T16:23:42.207524678Z","run":"w3fzrqck","event":"job_started"}');
INSERT INTO "events" VALUES(27,'w3fzrqck',NULL,'{"at":"2027-01-04T16:23:47.395908691Z","run":"w3fzrqck","event":"pod_status","status":"parked","pod_id":"vhxey2imhfcshp"}');
CREATE TABLE jobs (
    sweep  TEXT NOT NULL REFERENCES sweeps (id),
    number INTEGER NOT NULL,
    job    TEXT NOT NULL,          -- JSON
    PRIMARY KEY (sweep, number)
) WITHOUT ROWID;
INSERT INTO "jobs" VALUES('6cr5hwec',1,'{"number":1,"name":null,"parameters":{"A":"1"},"folder":"1-A=1","template":0,"attempts":1,"state":"ended","worker":"yspffjye","exit_code":0,"cause":"exited","time":0.02,"cost":4e-6,"results":{"files":1,"bytes":2,"complete":true}}');
INSERT INTO "jobs" VALUES('6cr5hwec',2,'{"number":2,"name":null,"parameters":{"A":"2"},"folder":"2-A=2","template":0,"attempts":1,"state":"ended","worker":"yspffjye","exit_code":0,"cause":"exited","time":0.06,"cost":0.000011,"results":{"files":1,"bytes":2,"complete":true}}');
CREATE TABLE requests (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    run     TEXT NOT NULL,
    request TEXT NOT NULL          -- JSON
);
CREATE TABLE runs (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    name        TEXT,
    sweep       TEXT,              -- the id of the sweep that it is a worker of
    provider    TEXT NOT NULL,
    created_at  TEXT NOT NULL,     -- RFC 3339
    results_dir TEXT NOT NULL,
    open        INTEGER NOT NULL,  -- whether anything of the run may still exist at the provider
    state       TEXT NOT NULL,     -- JSON: the lifecycle
    account     TEXT NOT NULL,     -- the provider's fingerprint of its endpoint and key
    credentials TEXT NOT NULL,     -- the transport's; emptied when the run closes
    spec        TEXT NOT NULL      -- JSON: the job, with the names of its secrets but no values
);
INSERT INTO "runs" VALUES(1,'ejt6kjg5','finished',NULL,'runpod','2027-01-04T16:23:40.328591118Z','/home/user/project/overbrainer-results/ejt6kjg5',0,'{"terms":{"run":"ejt6kjg5","marker":"ejt6kjg5:yqkfx49meuarvczn","limits":{"time":null,"cost":1.0},"max_price":null,"keep_pod":false,"unattended":"park","boot_timeout":{"secs":900,"nanos":0}},"phase":"over","offers":[],"attempts":1,"setbacks":[],"began":"2027-01-04T16:23:40.331143575Z","charges":[{"pod":"lt4vq4fwvivv4s","gpu":"NVIDIA A40","from":"2027-01-04T16:23:40.331143575Z","until":"2027-01-04T16:23:40.870930214Z","ran":[["2027-01-04T16:23:40.331143575Z","2027-01-04T16:23:40.870930214Z"]],"running":0.602329,"parked":0.013699}],"outlived":null,"buried":["lt4vq4fwvivv4s"],"former":{"id":"lt4vq4fwvivv4s","name":"overbrainer-ejt6kjg5-1","gpu":"NVIDIA A40","data_center":"EU-RO-1","price":0.59,"state":"deleted"},"doubts":{"open":[],"strays":[],"written_off":0.0,"raised":0},"job":{"home":"overbrainer-ejt6kjg5-1","cancel":"no","collection":{"secs":0,"nanos":0},"end":{"exit_code":3,"cause":"exited"},"results":{"files":1,"bytes":2,"complete":true}},"failure":null,"obstacle":null}','c06d823f1e308a91dbd410ac931cd677','','{"project":"/home/user/project","out":null,"name":"finished","provider":"runpod","gpu":["A40:1"],"cpus":null,"memory":null,"disk":null,"max_price":null,"max_hours":null,"max_cost_usd":1.0,"setup":null,"run":{"script":"echo 1 > out; exit 3"},"outputs":[],"env":{},"secrets":[],"image":null,"min_cuda":null,"data_centers":[],"volume":null,"include":[],"exclude":[],"ports":[],"keep_pod":false,"idle_timeout":null,"boot_timeout":{"secs":900,"nanos":0},"retrieve_grace":{"secs":300,"nanos":0},"unattended":"park","allow_unguarded":false,"matrix":{},"providers":{}}');
INSERT INTO "runs" VALUES(2,'yspffjye',NULL,'6cr5hwec','runpod','2027-01-04T16:23:40.903215297Z','/home/user/project/overbrainer-results/6cr5hwec',0,'{"terms":{"run":"yspffjye","marker":"yspffjye:3kytqszmsfhepjm2","limits":{"time":3600.0,"cost":null},"max_price":null,"keep_pod":false,"unattended":"park","boot_timeout":{"secs":900,"nanos":0}},"phase":"over","offers":[],"attempts":1,"setbacks":[],"began":"2027-01-04T16:23:40.902381964Z","charges":[{"pod":"8qzlwoszuqq7ca","gpu":"NVIDIA A40","from":"2027-01-04T16:23:40.905367939Z","until":"2027-01-04T16:23:41.85234354Z","ran":[["2027-01-04T16:23:40.905367939Z","2027-01-04T16:23:41.85234354Z"]],"running":0.602329,"parked":0.013699}],"outlived":null,"buried":["8qzlwoszuqq7ca"],"former":{"id":"8qzlwoszuqq7ca","name":"overbrainer-yspffjye-1","gpu":"NVIDIA A40","data_center":"EU-RO-1","price":0.59,"state":"deleted"},"doubts":{"open":[],"strays":[],"written_off":0.0,"raised":0},"job":{"home":"overbrainer-yspffjye-1","cancel":"no","collection":{"secs":0,"nanos":0},"end":{"exit_code":0,"cause":"exited"},"results":{"files":0,"bytes":0,"complete":true}},"failure":null,"obstacle":null}','c06d823f1e308a91dbd410ac931cd677','','{"project":"/home/user/project","out":null,"name":null,"provider":"runpod","gpu":["A40:1"],"cpus":null,"memory":null,"disk":null,"max_price":null,"max_hours":{"secs":3600,"nanos":0},"max_cost_usd":null,"setup":null,"run":{"script":":"},"outputs":[],"env":{},"secrets":[],"image":null,"min_cuda":null,"data_centers":[],"volume":null,"include":[],"exclude":[],"ports":[],"keep_pod":false,"idle_timeout":null,"boot_timeout":{"secs":900,"nanos":0},"retrieve_grace":{"secs":300,"nanos":0},"unattended":"park","allow_unguarded":false,"matrix":{},"providers":{}}');
INSERT INTO "runs" VALUES(3,'w3fzrqck','parked',NULL,'runpod','2027-01-04T16:23:41.889758953Z','/home/user/project/overbrainer-results/w3fzrqck',1,'{"terms":{"run":"w3fzrqck","marker":"w3fzrqck:kq24mvnnw7r6k5mg","limits":{"time":3600.0,"cost":null},"max_price":null,"keep_pod":false,"unattended":"park","boot_timeout":{"secs":900,"nanos":0}},"phase":{"holding":{"id":"vhxey2imhfcshp","intent":{"name":"overbrainer-w3fzrqck-1","offer":{"gpu_type":"NVIDIA A40","accelerators":{"gpus":{"model":"NVIDIA A40","short_name":"A40","count":1,"vram":48000000000,"cuda":true}},"cpus":null,"memory":null,"disk":50000000000,"price":0.59,"storage_price":0.012329,"in_stock":true,"retention":{"parks":0.013699},"ends_itself":true,"details":{"cloud":"SECURE","data_centers":[],"disks":{"container_gb":40,"persistent_gb":50},"image":"runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404","machine":{"gpu":{"count":1,"id":"NVIDIA A40","minCudaVersion":"12.8"}},"registry":null,"volume":null}},"at":"2027-01-04T16:23:41.892166535Z","budget":{"time":3600.0,"cost":null}},"endpoint":{"host":"127.0.0.1","port":41703,"user":"root"},"stage":"parked","since":"2027-01-04T16:23:47.395908691Z","data_center":"EU-RO-1","price":0.59,"orders":{"by_time":{"term":{"secs":3240,"nanos":0},"kill":{"secs":3397,"nanos":500000000},"park":{"secs":3555,"nanos":0},"end":{"secs":3577,"nanos":500000000}},"by_cost":null,"price":0.59},"armed":{"by_time":{"term":{"secs":3240,"nanos":0},"kill":{"secs":3397,"nanos":500000000},"park":{"secs":3555,"nanos":0},"end":{"secs":3577,"nanos":500000000}},"by_cost":null,"price":0.59},"overtime":false,"waiting":null,"ran":[["2027-01-04T16:23:41.892166535Z","2027-01-04T16:23:47.395908691Z"]],"running_since":null,"seen_late":null}},"offers":[],"attempts":1,"setbacks":[],"began":"2027-01-04T16:23:41.892166535Z","charges":[],"outlived":null,"buried":[],"former":null,"doubts":{"open":[],"strays":[],"written_off":0.0,"raised":0},"job":{"home":"overbrainer-w3fzrqck-1","cancel":"no","collection":{"secs":0,"nanos":0},"end":null,"results":null},"failure":null,"obstacle":null}','c06d823f1e308a91dbd410ac931cd677','a key','{"project":"/home/user/project","out":null,"name":"parked","provider":"runpod","gpu":["A40:1"],"cpus":null,"memory":null,"disk":null,"max_price":null,"max_hours":{"secs":3600,"nanos":0},"max_cost_usd":null,"setup":null,"run":{"script":"sleep 2; echo 1 > out"},"outputs":[],"env":{},"secrets":[],"image":null,"min_cuda":null,"data_centers":[],"volume":null,"include":[],"exclude":[],"ports":[],"keep_pod":false,"idle_timeout":null,"boot_timeout":{"secs":900,"nanos":0},"retrieve_grace":{"secs":1,"nanos":0},"unattended":"park","allow_unguarded":false,"matrix":{},"providers":{}}');
CREATE TABLE sweeps (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    name        TEXT,
    created_at  TEXT NOT NULL,     -- RFC 3339
    results_dir TEXT NOT NULL,
    open        INTEGER NOT NULL,
    roster      TEXT NOT NULL,     -- JSON: its workers and their shares
    scheme      TEXT NOT NULL      -- JSON: its job files, limits and offers
);
INSERT INTO "sweeps" VALUES(1,'6cr5hwec','swept','2027-01-04T16:23:40.899899492Z','/home/user/project/overbrainer-results/6cr5hwec',0,'{"began":"2027-01-04T16:23:40.902381964Z","cancelled":false,"limit_reached":null,"open":[],"spent":0.000159,"strikes":{}}','{"bounds":{"max_pods":1,"max_fleet_price":null},"limits":{"time":3600.0,"cost":null},"classes":[{"recipe":{"project":"/home/user/project","out":null,"name":null,"provider":"runpod","gpu":["A40:1"],"cpus":null,"memory":null,"disk":null,"max_price":null,"max_hours":{"secs":3600,"nanos":0},"max_cost_usd":null,"setup":null,"run":{"script":":"},"outputs":[],"env":{},"secrets":[],"image":null,"min_cuda":null,"data_centers":[],"volume":null,"include":[],"exclude":[],"ports":[],"keep_pod":false,"idle_timeout":null,"boot_timeout":{"secs":900,"nanos":0},"retrieve_grace":{"secs":300,"nanos":0},"unattended":"park","allow_unguarded":false,"matrix":{},"providers":{}},"offers":[{"gpu_type":"NVIDIA A40","accelerators":{"gpus":{"model":"NVIDIA A40","short_name":"A40","count":1,"vram":48000000000,"cuda":true}},"cpus":null,"memory":null,"disk":50000000000,"price":0.59,"storage_price":0.012329,"in_stock":true,"retention":{"parks":0.013699},"ends_itself":true,"details":{"cloud":"SECURE","data_centers":[],"disks":{"container_gb":40,"persistent_gb":50},"image":"runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404","machine":{"gpu":{"count":1,"id":"NVIDIA A40","minCudaVersion":"12.8"}},"registry":null,"volume":null}}]}],"templates":[[{"project":"/home/user/project","out":null,"name":"swept","provider":"runpod","gpu":["A40:1"],"cpus":null,"memory":null,"disk":null,"max_price":null,"max_hours":{"secs":3600,"nanos":0},"max_cost_usd":null,"setup":null,"run":{"script":"echo $A > out"},"outputs":[],"env":{},"secrets":[],"image":null,"min_cuda":null,"data_centers":[],"volume":null,"include":[],"exclude":[],"ports":[],"keep_pod":false,"idle_timeout":null,"boot_timeout":{"secs":900,"nanos":0},"retrieve_grace":{"secs":300,"nanos":0},"unattended":"park","allow_unguarded":false,"matrix":{},"providers":{}},0]]}');
CREATE INDEX runs_by_name ON runs (name);
CREATE INDEX open_runs ON runs (seq) WHERE open;
CREATE INDEX runs_by_sweep ON runs (sweep) WHERE sweep IS NOT NULL;
CREATE VIEW names AS
    SELECT id, name, open, created_at, seq FROM runs UNION ALL SELECT id, name, open, created_at, seq FROM sweeps;
CREATE INDEX events_by_run ON events (run, seq);
CREATE INDEX events_by_sweep ON events (sweep, seq) WHERE sweep IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',27);
COMMIT;
PRAGMA user_version = 1;
