-- A SQLite database of format 2, dumped after tests.cache.sample.fill, with a label and a client. Never edit it once released.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE changes (
	target_id TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	previous BIGINT NOT NULL, 
	problem_ids TEXT NOT NULL, 
	PRIMARY KEY (target_id, revision), 
	FOREIGN KEY(target_id) REFERENCES targets (id) ON DELETE CASCADE
);
INSERT INTO "changes" VALUES('t1-f641323d4a9ead04',1798561259042000,0,'[1]');
INSERT INTO "changes" VALUES('t1-f641323d4a9ead04',1798561259060990,1798561259042000,'[1]');
INSERT INTO "changes" VALUES('t1-f641323d4a9ead04',1798561259079015,1798561259060990,'[1]');
INSERT INTO "changes" VALUES('t1-f641323d4a9ead04',1798561259088993,1798561259079015,'[2]');
INSERT INTO "changes" VALUES('t1-f641323d4a9ead04',1798561259096999,1798561259088993,'[2]');
INSERT INTO "changes" VALUES('t1-f641323d4a9ead04',1798561259108989,1798561259096999,'[2]');
INSERT INTO "changes" VALUES('t1-f641323d4a9ead04',1798561259118001,1798561259108989,'[3]');
INSERT INTO "changes" VALUES('t1-367d371806eed5a5',1798561259130996,0,'[4]');
CREATE TABLE clients (
	target_id TEXT NOT NULL, 
	id TEXT NOT NULL, 
	closed BOOLEAN NOT NULL, 
	seen_at_us BIGINT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (target_id, id), 
	FOREIGN KEY(target_id) REFERENCES targets (id) ON DELETE CASCADE
);
INSERT INTO "clients" VALUES('t1-f641323d4a9ead04','a',0,1798561259281991,'{"id":"a","target":"t1-f641323d4a9ead04","host":"","version":"","etag":null,"results":0,"pinned":false,"closed":false,"error":null,"hits":1,"misses":0,"misses_reported":0,"rejections":{}}');
CREATE TABLE guesses (
	"key" TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key", digest)
);
INSERT INTO "guesses" VALUES('v1 bf16 TN 6144x4x4096','db9b93ea1f15fc0766bc','hipblaslt','{"problem":{"m":6144,"n":4,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":16384,"stride_c":24576,"stride_d":24576,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"backend":"hipblaslt","solution":{"index":6,"config":null,"name":"","workspace_bytes":0,"lossy_reduction":false},"source":""}');
CREATE TABLE job_items (
	job_id TEXT NOT NULL, 
	problem_id BIGINT NOT NULL, 
	position INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	error TEXT, 
	result_id TEXT, 
	PRIMARY KEY (job_id, problem_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE, 
	FOREIGN KEY(problem_id) REFERENCES problems (id)
);
INSERT INTO "job_items" VALUES('e3e4d71ee4b3d307',1,0,'cached',0,NULL,'97e037669b2fe12f2836');
INSERT INTO "job_items" VALUES('e3e4d71ee4b3d307',6,1,'open',0,NULL,NULL);
INSERT INTO "job_items" VALUES('e3e4d71ee4b3d307',5,2,'open',0,NULL,NULL);
CREATE TABLE jobs (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	target_id TEXT NOT NULL, 
	state TEXT NOT NULL, 
	title TEXT NOT NULL, 
	priority INTEGER NOT NULL, 
	settings TEXT NOT NULL, 
	force BOOLEAN NOT NULL, 
	lookup TEXT, 
	created_by TEXT NOT NULL, 
	created_at_us BIGINT NOT NULL, 
	finished_at_us BIGINT, origin TEXT, submission TEXT, 
	PRIMARY KEY (seq), 
	UNIQUE (id), 
	FOREIGN KEY(target_id) REFERENCES targets (id), 
	UNIQUE (lookup)
);
INSERT INTO "jobs" VALUES(1,'e3e4d71ee4b3d307','t1-f641323d4a9ead04','open','3 problems',5,'{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true}',0,NULL,'',1798561259176983,NULL,'{}',NULL);
CREATE TABLE labels (
	name TEXT NOT NULL, 
	problem_id BIGINT NOT NULL, 
	PRIMARY KEY (name, problem_id), 
	FOREIGN KEY(problem_id) REFERENCES problems (id) ON DELETE CASCADE
);
INSERT INTO "labels" VALUES('llama',1);
CREATE TABLE problems (
	id INTEGER NOT NULL, 
	target_id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	family TEXT NOT NULL, 
	m BIGINT NOT NULL, 
	n BIGINT NOT NULL, 
	k BIGINT NOT NULL, 
	batch BIGINT NOT NULL, 
	dtype TEXT NOT NULL, 
	trans TEXT NOT NULL, 
	flops DOUBLE NOT NULL, 
	calls BIGINT NOT NULL, 
	misses BIGINT NOT NULL, 
	result_seq BIGINT, 
	speedup DOUBLE, 
	time_us DOUBLE, 
	is_default BOOLEAN, 
	verified BOOLEAN, 
	failure TEXT, 
	retry_at_us BIGINT, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(target_id) REFERENCES targets (id)
);
INSERT INTO "problems" VALUES(1,'t1-f641323d4a9ead04','v1 bf16 TN 6144x128x4096','v1 bf16 TN 6144x*x4096',6144,128,4096,1,'bf16','TN',6442450944.0,70,0,1,1.25,40.0,0,1,NULL,NULL,'{"m":6144,"n":128,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":524288,"stride_c":786432,"stride_d":786432,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"}');
INSERT INTO "problems" VALUES(2,'t1-f641323d4a9ead04','v1 bf16 TN 6144x1x4096','v1 bf16 TN 6144x*x4096',6144,1,4096,1,'bf16','TN',50331648.0,0,0,3,1.25,40.0,0,1,NULL,NULL,'{"m":6144,"n":1,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":4096,"stride_c":6144,"stride_d":6144,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"}');
INSERT INTO "problems" VALUES(3,'t1-f641323d4a9ead04','v1 bf16 TN 6144x2x4096','v1 bf16 TN 6144x*x4096',6144,2,4096,1,'bf16','TN',100663296.0,0,0,5,1.25,40.0,0,0,NULL,NULL,'{"m":6144,"n":2,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":8192,"stride_c":12288,"stride_d":12288,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"}');
INSERT INTO "problems" VALUES(4,'t1-367d371806eed5a5','v1 bf16 TN 6144x128x4096','v1 bf16 TN 6144x*x4096',6144,128,4096,1,'bf16','TN',6442450944.0,0,0,6,1.25,40.0,0,1,NULL,NULL,'{"m":6144,"n":128,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":524288,"stride_c":786432,"stride_d":786432,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"}');
INSERT INTO "problems" VALUES(5,'t1-f641323d4a9ead04','v1 bf16 TN 6144x4x4096','v1 bf16 TN 6144x*x4096',6144,4,4096,1,'bf16','TN',201326592.0,3,3,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"m":6144,"n":4,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":16384,"stride_c":24576,"stride_d":24576,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"}');
INSERT INTO "problems" VALUES(6,'t1-f641323d4a9ead04','v1 bf16 TN 6144x3x4096','v1 bf16 TN 6144x*x4096',6144,3,4096,1,'bf16','TN',150994944.0,1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"m":6144,"n":3,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":12288,"stride_c":18432,"stride_d":18432,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"}');
CREATE TABLE results (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	problem_id BIGINT NOT NULL, 
	ranked_at_us BIGINT NOT NULL, 
	standing TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	decided_at_us BIGINT, 
	speedup DOUBLE NOT NULL, 
	time_us DOUBLE NOT NULL, 
	is_default BOOLEAN NOT NULL, 
	verified BOOLEAN NOT NULL, 
	workspace_bytes BIGINT NOT NULL, 
	brief TEXT NOT NULL, 
	with_evidence TEXT, 
	PRIMARY KEY (seq), 
	UNIQUE (id), 
	FOREIGN KEY(problem_id) REFERENCES problems (id)
);
INSERT INTO "results" VALUES(1,'97e037669b2fe12f2836',1,1767225600000000,'active','',NULL,1.25,40.0,0,1,0,'{"problem":{"m":6144,"n":128,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":524288,"stride_c":786432,"stride_d":786432,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"target":{"id":"t1-f641323d4a9ead04","backend":"hipblaslt","version":"100200","revision":"abc123","build_digest":"0000000000000000","arch":"gfx942:sramecc+:xnack-","device_name":"AMD Instinct MI300X","compute_units":304},"solution":{"index":1,"config":null,"name":"kernel_1","workspace_bytes":0,"lossy_reduction":false},"is_default":false,"time_us":40.0,"default_time_us":50.0,"speedup":1.25,"verified":true,"candidates_timed":0,"tuning_s":0.0,"checking_s":0.0,"spread":0.0,"error":null,"tolerance":null,"alternatives":[],"runners_up":[],"default_solution":null,"screened_us":[],"rejections":[],"notes":["naïve ''quotes'' <b>"],"settings":{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true},"created_by":"","created_at":"2026-01-01T00:00:00Z","borrowed_from_n":null}','{"problem":{"m":6144,"n":128,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":524288,"stride_c":786432,"stride_d":786432,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"target":{"id":"t1-f641323d4a9ead04","backend":"hipblaslt","version":"100200","revision":"abc123","build_digest":"0000000000000000","arch":"gfx942:sramecc+:xnack-","device_name":"AMD Instinct MI300X","compute_units":304},"solution":{"index":1,"config":null,"name":"kernel_1","workspace_bytes":0,"lossy_reduction":false},"is_default":false,"time_us":40.0,"default_time_us":50.0,"speedup":1.25,"verified":true,"candidates_timed":0,"tuning_s":0.0,"checking_s":0.0,"spread":0.0,"error":null,"tolerance":null,"alternatives":[],"runners_up":[{"solution":{"index":2,"config":null,"name":"","workspace_bytes":0,"lossy_reduction":false},"time_us":0.3333333333333333,"samples_us":[0.1,0.7]}],"default_solution":null,"screened_us":[],"rejections":[],"notes":["naïve ''quotes'' <b>"],"settings":{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true},"created_by":"","created_at":"2026-01-01T00:00:00Z","borrowed_from_n":null}');
INSERT INTO "results" VALUES(2,'6f194c282d5903fab9a9',1,1767312000000000,'quarantined','NaNs',1798561259073986,1.25,40.0,0,1,0,'{"problem":{"m":6144,"n":128,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":524288,"stride_c":786432,"stride_d":786432,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"target":{"id":"t1-f641323d4a9ead04","backend":"hipblaslt","version":"100200","revision":"abc123","build_digest":"0000000000000000","arch":"gfx942:sramecc+:xnack-","device_name":"AMD Instinct MI300X","compute_units":304},"solution":{"index":2,"config":null,"name":"kernel_2","workspace_bytes":0,"lossy_reduction":false},"is_default":false,"time_us":40.0,"default_time_us":50.0,"speedup":1.25,"verified":true,"candidates_timed":0,"tuning_s":0.0,"checking_s":0.0,"spread":0.0,"error":null,"tolerance":null,"alternatives":[],"runners_up":[],"default_solution":null,"screened_us":[],"rejections":[],"notes":[],"settings":{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true},"created_by":"","created_at":"2026-01-02T00:00:00Z","borrowed_from_n":null}',NULL);
INSERT INTO "results" VALUES(3,'f7c641913084e64faf1c',2,1768003200000000,'active','',NULL,1.25,40.0,0,1,0,'{"problem":{"m":6144,"n":1,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":4096,"stride_c":6144,"stride_d":6144,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"target":{"id":"t1-f641323d4a9ead04","backend":"hipblaslt","version":"100200","revision":"abc123","build_digest":"0000000000000000","arch":"gfx942:sramecc+:xnack-","device_name":"AMD Instinct MI300X","compute_units":304},"solution":{"index":3,"config":null,"name":"kernel_3","workspace_bytes":0,"lossy_reduction":false},"is_default":false,"time_us":40.0,"default_time_us":50.0,"speedup":1.25,"verified":true,"candidates_timed":0,"tuning_s":0.0,"checking_s":0.0,"spread":0.0,"error":null,"tolerance":null,"alternatives":[],"runners_up":[],"default_solution":null,"screened_us":[],"rejections":[],"notes":[],"settings":{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true},"created_by":"","created_at":"2026-01-10T00:00:00Z","borrowed_from_n":null}',NULL);
INSERT INTO "results" VALUES(4,'b1e95290e134c728468c',2,1768003200000001,'rolled_back','rolled back to f7c641913084e64faf1c',1798561259107017,1.25,40.0,0,1,0,'{"problem":{"m":6144,"n":1,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":4096,"stride_c":6144,"stride_d":6144,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"target":{"id":"t1-f641323d4a9ead04","backend":"hipblaslt","version":"100200","revision":"abc123","build_digest":"0000000000000000","arch":"gfx942:sramecc+:xnack-","device_name":"AMD Instinct MI300X","compute_units":304},"solution":{"index":4,"config":null,"name":"kernel_4","workspace_bytes":0,"lossy_reduction":false},"is_default":false,"time_us":40.0,"default_time_us":50.0,"speedup":1.25,"verified":true,"candidates_timed":0,"tuning_s":0.0,"checking_s":0.0,"spread":0.0,"error":null,"tolerance":null,"alternatives":[],"runners_up":[],"default_solution":null,"screened_us":[],"rejections":[],"notes":[],"settings":{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true},"created_by":"","created_at":"2026-01-03T00:00:00Z","borrowed_from_n":null}',NULL);
INSERT INTO "results" VALUES(5,'e77d4113c3f3e46735b8',3,1767225600000000,'active','',NULL,1.25,40.0,0,0,0,'{"problem":{"m":6144,"n":2,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":8192,"stride_c":12288,"stride_d":12288,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"target":{"id":"t1-f641323d4a9ead04","backend":"hipblaslt","version":"100200","revision":"abc123","build_digest":"0000000000000000","arch":"gfx942:sramecc+:xnack-","device_name":"AMD Instinct MI300X","compute_units":304},"solution":{"index":5,"config":null,"name":"kernel_5","workspace_bytes":0,"lossy_reduction":false},"is_default":false,"time_us":40.0,"default_time_us":50.0,"speedup":1.25,"verified":false,"candidates_timed":0,"tuning_s":0.0,"checking_s":0.0,"spread":0.0,"error":null,"tolerance":null,"alternatives":[],"runners_up":[],"default_solution":null,"screened_us":[],"rejections":[],"notes":[],"settings":{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true},"created_by":"","created_at":"2026-01-01T00:00:00Z","borrowed_from_n":null}',NULL);
INSERT INTO "results" VALUES(6,'929ef0292bee46502c0f',4,1767225600000000,'active','',NULL,1.25,40.0,0,1,0,'{"problem":{"m":6144,"n":128,"k":4096,"a_type":"bf16","b_type":"bf16","c_type":"bf16","d_type":"bf16","compute_type":"f32","trans_a":"T","trans_b":"N","lda":4096,"ldb":4096,"ldc":6144,"ldd":6144,"batch":1,"batch_mode":"strided","stride_a":25165824,"stride_b":524288,"stride_c":786432,"stride_d":786432,"alpha":1.0,"beta":0.0,"in_place":false,"alignment":256,"epilogue":"none","bias_type":null,"scale_a":"none","scale_b":"none","reduction":"default"},"target":{"id":"t1-367d371806eed5a5","backend":"cublaslt","version":"130100","revision":"","build_digest":"1111111111111111","arch":"sm_90","device_name":"NVIDIA H100 80GB HBM3","compute_units":132},"solution":{"index":null,"config":{"id":66,"tile":20,"split_k":1,"reduction":0,"swizzle":0,"custom":0,"stages":0,"inner_shape":0,"cluster":0},"name":"","workspace_bytes":0,"lossy_reduction":false},"is_default":false,"time_us":40.0,"default_time_us":50.0,"speedup":1.25,"verified":true,"candidates_timed":0,"tuning_s":0.0,"checking_s":0.0,"spread":0.0,"error":null,"tolerance":null,"alternatives":[],"runners_up":[],"default_solution":null,"screened_us":[],"rejections":[],"notes":[],"settings":{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true},"created_by":"","created_at":"2026-01-01T00:00:00Z","borrowed_from_n":null}',NULL);
CREATE TABLE targets (
	id TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	body TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	hits BIGINT NOT NULL, 
	misses BIGINT NOT NULL, 
	results BIGINT NOT NULL, 
	faster BIGINT NOT NULL, 
	log_speedup DOUBLE NOT NULL, 
	called_time_us DOUBLE NOT NULL, 
	called_default_time_us DOUBLE NOT NULL, used_at_us BIGINT, called_flops DOUBLE DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "targets" VALUES('t1-f641323d4a9ead04','hipblaslt','{"id":"t1-f641323d4a9ead04","backend":"hipblaslt","version":"100200","revision":"abc123","build_digest":"0000000000000000","arch":"gfx942:sramecc+:xnack-","device_name":"AMD Instinct MI300X","compute_units":304}',1798561259118001,71,3,3,3,6.69430653942629350083e-01,2880.0,3600.0,1798561259277002,451122561024.0);
INSERT INTO "targets" VALUES('t1-367d371806eed5a5','cublaslt','{"id":"t1-367d371806eed5a5","backend":"cublaslt","version":"130100","revision":"","build_digest":"1111111111111111","arch":"sm_90","device_name":"NVIDIA H100 80GB HBM3","compute_units":132}',1798561259130996,0,0,1,1,2.23143551314209764857e-01,40.0,50.0,NULL,6442450944.0);
CREATE TABLE tasks (
	seq INTEGER NOT NULL, 
	problem_id BIGINT NOT NULL, 
	target_id TEXT NOT NULL, 
	priority INTEGER NOT NULL, 
	misses BIGINT NOT NULL, 
	settings TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	error TEXT, 
	lease TEXT, 
	worker_id TEXT, 
	expires_at_us BIGINT NOT NULL, 
	PRIMARY KEY (seq), 
	UNIQUE (problem_id), 
	FOREIGN KEY(problem_id) REFERENCES problems (id), 
	FOREIGN KEY(target_id) REFERENCES targets (id), 
	UNIQUE (lease)
);
INSERT INTO "tasks" VALUES(1,6,'t1-f641323d4a9ead04',5,0,'{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true}',0,NULL,NULL,NULL,0);
INSERT INTO "tasks" VALUES(2,5,'t1-f641323d4a9ead04',5,3,'{"budget_s":2.0,"exhaustive":false,"workspace_bytes":null,"verify":true}',1,NULL,'67dbb2e1be354ac0d0de8f9c454aafd5','first',1798561259222003);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	secret_sha256 TEXT NOT NULL, 
	created_at_us BIGINT NOT NULL, 
	revoked_at_us BIGINT, expires_at_us BIGINT, used_at_us BIGINT, 
	PRIMARY KEY (id), 
	UNIQUE (secret_sha256)
);
INSERT INTO "tokens" VALUES('c37795627389','old','admin','666ad415d39f8a1bff89e5cd05390f05437ab652c02662e2887f89985747f854',1798561259253989,1798561259259984,NULL,NULL);
INSERT INTO "tokens" VALUES('d4a08f9c1dde','nodes','worker','1ead10cb65257a7afce3dbd254a4d3813ae97910896837937bbc5d1ee4a2e1a9',1798561259264007,NULL,NULL,NULL);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	target_id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	device TEXT NOT NULL, 
	seen_at_us BIGINT NOT NULL, providers TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(target_id) REFERENCES targets (id)
);
INSERT INTO "workers" VALUES('first','t1-f641323d4a9ead04','node1','hip:0',1798561259206996,NULL);
CREATE UNIQUE INDEX problems_by_key ON problems ("key", target_id);
CREATE INDEX problems_by_misses ON problems (misses) WHERE misses > 0;
CREATE INDEX problems_by_result ON problems (result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_family ON problems (family, n, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_shape ON problems (m, n, k) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_likeness ON problems (target_id, dtype, trans, n, m) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_target_id ON problems (target_id, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_m ON problems (m, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_n ON problems (n, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_k ON problems (k, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_batch ON problems (batch, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_dtype ON problems (dtype, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_trans ON problems (trans, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_flops ON problems (flops, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_calls ON problems (calls, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_speedup ON problems (speedup, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_time_us ON problems (time_us, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_is_default ON problems (is_default, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX problems_by_verified ON problems (verified, result_seq) WHERE result_seq IS NOT NULL;
CREATE INDEX results_by_problem ON results (problem_id);
CREATE INDEX results_withdrawn ON results (decided_at_us) WHERE standing != 'active';
CREATE INDEX jobs_by_state ON jobs (state, seq);
CREATE INDEX jobs_by_finish ON jobs (finished_at_us);
CREATE INDEX job_items_by_state ON job_items (job_id, state);
CREATE INDEX job_items_open ON job_items (problem_id) WHERE state = 'open';
CREATE INDEX tasks_by_expiry ON tasks (expires_at_us);
CREATE INDEX tasks_by_urgency ON tasks (target_id, priority DESC, misses DESC, seq);
CREATE INDEX workers_by_target ON workers (target_id, seen_at_us);
CREATE UNIQUE INDEX tokens_by_live_name ON tokens (name) WHERE revoked_at_us IS NULL;
CREATE UNIQUE INDEX jobs_by_submission ON jobs (submission);
CREATE INDEX job_items_by_problem ON job_items (problem_id);
CREATE INDEX problems_untuned ON problems (target_id) WHERE result_seq IS NULL;
CREATE INDEX labels_by_problem ON labels (problem_id);
CREATE INDEX clients_by_time ON clients (seen_at_us);
COMMIT;
