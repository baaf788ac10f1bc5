BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE audit (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at DATETIME NOT NULL, 
	user_name TEXT NOT NULL, 
	origin TEXT NOT NULL, 
	act TEXT NOT NULL, 
	job_id INTEGER, 
	study_uid TEXT, 
	detail TEXT
);
INSERT INTO "audit" VALUES(1,'2027-01-10 09:36:50.685223','admin','terminal','add user',NULL,NULL,'radiographer');
INSERT INTO "audit" VALUES(2,'2027-01-10 09:36:50.691580','admin','terminal','new token',NULL,NULL,'radiographer');
INSERT INTO "audit" VALUES(3,'2027-01-10 09:36:50.694052','admin','terminal','pause',NULL,NULL,NULL);
INSERT INTO "audit" VALUES(4,'2027-01-10 09:36:50.701181','admin','terminal','view job',2,'2.25.62786873456071085637036990978593382510',NULL);
CREATE TABLE credentials (
	digest TEXT NOT NULL, 
	user_name TEXT NOT NULL, 
	expires_at DATETIME, 
	CONSTRAINT credentials_pk PRIMARY KEY (digest), 
	CONSTRAINT credentials_user_name_fk FOREIGN KEY(user_name) REFERENCES users (name) ON DELETE CASCADE
);
INSERT INTO "credentials" VALUES('42fc684592051d2434ac5d2a9db4e5236bfec5f6bddca500f11a6fd1552ecb78','radiographer',NULL);
CREATE TABLE deliveries (
	id INTEGER NOT NULL, 
	result_id INTEGER NOT NULL, 
	destination TEXT NOT NULL, 
	state TEXT NOT NULL, 
	due_at DATETIME, 
	finished_at DATETIME, 
	tries INTEGER NOT NULL, 
	refusals INTEGER NOT NULL, 
	detail TEXT, 
	CONSTRAINT deliveries_pk PRIMARY KEY (id), 
	CONSTRAINT deliveries_due_while_pending CHECK ((state = 'pending') = (due_at IS NOT NULL)), 
	CONSTRAINT deliveries_finished_when_ended CHECK ((state = 'pending') = (finished_at IS NULL)), 
	CONSTRAINT deliveries_known_state CHECK (state IN ('pending', 'delivered', 'refused', 'cancelled')), 
	CONSTRAINT deliveries_result_id_fk FOREIGN KEY(result_id) REFERENCES results (id) ON DELETE CASCADE, 
	CONSTRAINT deliveries_result_id_destination_unique UNIQUE (result_id, destination)
);
INSERT INTO "deliveries" VALUES(1,1,'pacs','delivered',NULL,'2027-01-10 09:36:48.775157',1,0,NULL);
INSERT INTO "deliveries" VALUES(2,2,'pacs','delivered',NULL,'2027-01-10 09:36:48.793803',1,0,NULL);
INSERT INTO "deliveries" VALUES(3,3,'pacs','delivered',NULL,'2027-01-10 09:36:48.807126',1,0,NULL);
INSERT INTO "deliveries" VALUES(4,4,'pacs','delivered',NULL,'2027-01-10 09:36:48.821591',1,0,NULL);
INSERT INTO "deliveries" VALUES(5,5,'pacs','pending','2027-01-10 09:36:51.469942',NULL,1,0,'no answer from 127.0.0.1:46315');
INSERT INTO "deliveries" VALUES(6,6,'pacs','pending','2027-01-10 09:36:51.474093',NULL,1,0,'no answer from 127.0.0.1:46315');
INSERT INTO "deliveries" VALUES(7,7,'pacs','pending','2027-01-10 09:36:51.477111',NULL,1,0,'no answer from 127.0.0.1:46315');
INSERT INTO "deliveries" VALUES(8,8,'pacs','pending','2027-01-10 09:36:51.484913',NULL,1,0,'no answer from 127.0.0.1:46315');
CREATE TABLE events (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	at DATETIME NOT NULL, 
	state TEXT NOT NULL, 
	detail TEXT, 
	CONSTRAINT events_pk PRIMARY KEY (id), 
	CONSTRAINT events_known_state CHECK (state IN ('receiving', 'queued', 'running', 'delivering', 'done', 'skipped', 'failed', 'cancelled')), 
	CONSTRAINT events_job_id_fk FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "events" VALUES(1,1,'2027-01-10 09:36:47.831677','receiving',NULL);
INSERT INTO "events" VALUES(2,1,'2027-01-10 09:36:47.873765','queued',NULL);
INSERT INTO "events" VALUES(3,1,'2027-01-10 09:36:47.877042','running','Try 1, by node-1:13388.');
INSERT INTO "events" VALUES(4,1,'2027-01-10 09:36:48.731438','delivering',NULL);
INSERT INTO "events" VALUES(5,1,'2027-01-10 09:36:48.821591','done',NULL);
INSERT INTO "events" VALUES(6,2,'2027-01-10 09:36:49.275297','receiving',NULL);
INSERT INTO "events" VALUES(7,2,'2027-01-10 09:36:49.320364','queued',NULL);
INSERT INTO "events" VALUES(8,2,'2027-01-10 09:36:49.324023','running','Try 1, by node-1:13388.');
INSERT INTO "events" VALUES(9,2,'2027-01-10 09:36:50.342692','delivering',NULL);
INSERT INTO "events" VALUES(10,2,'2027-01-10 09:36:50.469942','delivering','pacs: no answer from 127.0.0.1:46315');
INSERT INTO "events" VALUES(11,2,'2027-01-10 09:36:50.474093','delivering','pacs: no answer from 127.0.0.1:46315');
INSERT INTO "events" VALUES(12,2,'2027-01-10 09:36:50.477111','delivering','pacs: no answer from 127.0.0.1:46315');
INSERT INTO "events" VALUES(13,2,'2027-01-10 09:36:50.484913','delivering','pacs: no answer from 127.0.0.1:46315');
INSERT INTO "events" VALUES(14,3,'2027-01-10 09:36:50.726243','receiving',NULL);
INSERT INTO "events" VALUES(15,3,'2027-01-10 09:36:50.751268','queued',NULL);
CREATE TABLE instances (
	id INTEGER NOT NULL, 
	study_id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	sop_instance_uid TEXT NOT NULL, 
	path TEXT NOT NULL, 
	arrival TEXT, 
	received_at DATETIME NOT NULL, 
	CONSTRAINT instances_pk PRIMARY KEY (id), 
	CONSTRAINT instances_job_id_fk FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE, 
	CONSTRAINT instances_study_id_fk FOREIGN KEY(study_id) REFERENCES studies (id) ON DELETE CASCADE, 
	CONSTRAINT instances_path_unique UNIQUE (path)
);
INSERT INTO "instances" VALUES(1,1,1,'2.25.146601393360303624704326469652101177724','studies/df30f05e220b967113309c2e73ae2258/08ab3f7798824784b5c90d424d58d528.dcm','{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"RCC","series_uid":null,"position_mm":null}','2027-01-10 09:36:47.831677');
INSERT INTO "instances" VALUES(2,2,2,'2.25.225678901113707051603288988831193377195','studies/0d8f42a004f7df37c0148d05fa6d1e55/c4c0bb8e71814b45b715b43d55c79140.dcm','{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"RCC","series_uid":null,"position_mm":null}','2027-01-10 09:36:49.275297');
INSERT INTO "instances" VALUES(3,2,2,'2.25.31644611588621212125642908334425801756','studies/0d8f42a004f7df37c0148d05fa6d1e55/c25c1481f0c94eae8d8e53f3fa03d43d.dcm','{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"LCC","series_uid":null,"position_mm":null}','2027-01-10 09:36:49.294778');
INSERT INTO "instances" VALUES(4,3,3,'2.25.322114397319934024607474706471523514332','studies/2b759096af532e76ab7d50e7e8aade10/9c5128b7276140ba991835f28494c11e.dcm','{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"RCC","series_uid":null,"position_mm":null}','2027-01-10 09:36:50.726243');
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	study_id INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	reason TEXT, 
	modality TEXT NOT NULL, 
	sender TEXT NOT NULL, 
	priority INTEGER NOT NULL, 
	forced BOOLEAN NOT NULL, 
	cut_short BOOLEAN NOT NULL, 
	created_at DATETIME NOT NULL, 
	received_at DATETIME NOT NULL, 
	quiet_since DATETIME NOT NULL, 
	due_at DATETIME, 
	finished_at DATETIME, 
	removed_at DATETIME, 
	tries INTEGER NOT NULL, 
	crashes INTEGER NOT NULL, 
	stalls INTEGER NOT NULL, 
	worker TEXT, 
	bundle TEXT, 
	outcome TEXT, 
	outcome_reason TEXT, 
	given_up BOOLEAN NOT NULL, 
	cued INTEGER, 
	case_score DOUBLE, 
	folder TEXT, 
	stages JSON, 
	CONSTRAINT jobs_removed_once_ended CHECK (removed_at IS NULL OR finished_at IS NOT NULL), 
	CONSTRAINT jobs_finished_when_ended CHECK ((state IN ('done', 'skipped', 'failed', 'cancelled')) = (finished_at IS NOT NULL)), 
	CONSTRAINT jobs_known_outcome CHECK (outcome IN ('analyzed', 'skipped', 'failed')), 
	CONSTRAINT jobs_run_by_a_worker CHECK (state != 'running' OR (worker IS NOT NULL AND bundle IS NOT NULL)), 
	CONSTRAINT jobs_known_state CHECK (state IN ('receiving', 'queued', 'running', 'delivering', 'done', 'skipped', 'failed', 'cancelled')), 
	CONSTRAINT jobs_done_means_analysed CHECK (state NOT IN ('delivering', 'done') OR coalesce(outcome, '') = 'analyzed'), 
	CONSTRAINT jobs_cannot_wait_for_ever CHECK (state NOT IN ('queued', 'running') OR due_at IS NOT NULL), 
	CONSTRAINT jobs_ends_with_a_reason CHECK (state NOT IN ('skipped', 'failed', 'cancelled') OR reason IS NOT NULL), 
	CONSTRAINT jobs_study_id_fk FOREIGN KEY(study_id) REFERENCES studies (id) ON DELETE CASCADE
);
INSERT INTO "jobs" VALUES(1,1,'done',NULL,'MG','SCANNER',1,0,0,'2027-01-10 09:36:47.831677','2027-01-10 09:36:47.831677','2027-01-10 09:36:47.860993',NULL,'2027-01-10 09:36:48.821591',NULL,1,0,0,'node-1:13388','starter 0dda7899','analyzed',NULL,0,1,NULL,'studies/df30f05e220b967113309c2e73ae2258/results-1-1','{"Reading headers": 0.003, "Reading images": 0.033, "Searching the mammograms": 0.706, "Writing results": 0.098}');
INSERT INTO "jobs" VALUES(2,2,'delivering',NULL,'MG','SCANNER',1,0,0,'2027-01-10 09:36:49.275297','2027-01-10 09:36:49.294778','2027-01-10 09:36:49.311111',NULL,NULL,NULL,1,0,0,'node-1:13388','starter 0dda7899','analyzed',NULL,0,1,7.95313696702463546195e-01,'studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1','{"Reading headers": 0.004, "Reading images": 0.057, "Searching the mammograms": 0.818, "Writing results": 0.124}');
INSERT INTO "jobs" VALUES(3,3,'queued',NULL,'MG','SCANNER',1,0,0,'2027-01-10 09:36:50.726243','2027-01-10 09:36:50.726243','2027-01-10 09:36:50.744829','2027-01-10 09:36:50.744829',NULL,NULL,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL);
CREATE TABLE left_out (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	sop_instance_uid TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	CONSTRAINT left_out_pk PRIMARY KEY (id), 
	CONSTRAINT left_out_job_id_fk FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
CREATE TABLE pauses (
	id INTEGER NOT NULL, 
	since DATETIME NOT NULL, 
	admin TEXT NOT NULL, 
	CONSTRAINT pauses_pk PRIMARY KEY (id), 
	CONSTRAINT pauses_at_most_one CHECK (id = 1)
);
INSERT INTO "pauses" VALUES(1,'2027-01-10 09:36:50.692684','radiographer');
CREATE TABLE processes (
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	host TEXT NOT NULL, 
	started_at DATETIME NOT NULL, 
	seen_at DATETIME NOT NULL, 
	failing JSON NOT NULL, 
	CONSTRAINT processes_pk PRIMARY KEY (name, role)
);
CREATE TABLE results (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	formats JSON NOT NULL, 
	sop_class_uid TEXT NOT NULL, 
	sop_instance_uid TEXT NOT NULL, 
	series_instance_uid TEXT NOT NULL, 
	path TEXT NOT NULL, 
	CONSTRAINT results_pk PRIMARY KEY (id), 
	CONSTRAINT results_job_id_fk FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE, 
	CONSTRAINT results_sop_instance_uid_unique UNIQUE (sop_instance_uid)
);
INSERT INTO "results" VALUES(1,1,'["seg"]','1.2.840.10008.5.1.4.1.1.66.4','2.25.243043082571412745898390768087776478209','2.25.249866350922132419903314739193732615311','studies/df30f05e220b967113309c2e73ae2258/results-1-1/seg-9101.dcm');
INSERT INTO "results" VALUES(2,1,'["tid1500"]','1.2.840.10008.5.1.4.1.1.88.33','2.25.178557631164684460138527433544992147876','2.25.174487829954951430394943497803980316794','studies/df30f05e220b967113309c2e73ae2258/results-1-1/tid1500-9001.dcm');
INSERT INTO "results" VALUES(3,1,'["tid1500"]','1.2.840.10008.5.1.4.1.1.88.33','2.25.61594200094335629628021895063697449702','2.25.117922666814724333631677739015066318552','studies/df30f05e220b967113309c2e73ae2258/results-1-1/tid1500-9002.dcm');
INSERT INTO "results" VALUES(4,1,'["cad-sr"]','1.2.840.10008.5.1.4.1.1.88.50','2.25.206229342463619994338033256824784734290','2.25.158235596852119648973746700819154749216','studies/df30f05e220b967113309c2e73ae2258/results-1-1/cad-sr-9003.dcm');
INSERT INTO "results" VALUES(5,2,'["seg"]','1.2.840.10008.5.1.4.1.1.66.4','2.25.67167689111905489453549947793258611551','2.25.39881119854725174953369260801007907769','studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/seg-9101.dcm');
INSERT INTO "results" VALUES(6,2,'["tid1500"]','1.2.840.10008.5.1.4.1.1.88.33','2.25.115324474852971619946320365750596082670','2.25.198008958649645953665153497604103246304','studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/tid1500-9001.dcm');
INSERT INTO "results" VALUES(7,2,'["tid1500"]','1.2.840.10008.5.1.4.1.1.88.33','2.25.208976876161416011674133499232403442593','2.25.162860835497409781755515038968729517909','studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/tid1500-9002.dcm');
INSERT INTO "results" VALUES(8,2,'["cad-sr"]','1.2.840.10008.5.1.4.1.1.88.50','2.25.89696408300699750770722017674792099843','2.25.308662945857720491401068823890719321896','studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/cad-sr-9003.dcm');
CREATE TABLE studies (
	id INTEGER NOT NULL, 
	uid TEXT NOT NULL, 
	patient_id TEXT NOT NULL, 
	patient_name TEXT NOT NULL, 
	accession_number TEXT NOT NULL, 
	study_date TEXT NOT NULL, 
	search_text TEXT NOT NULL, 
	CONSTRAINT studies_pk PRIMARY KEY (id), 
	CONSTRAINT studies_uid_unique UNIQUE (uid)
);
INSERT INTO "studies" VALUES(1,'2.25.74247420543615770238389199357835236968','simulated-exam-1','SIMULATED^0001','','20270110','simulated-exam-1 simulated 0001 ');
INSERT INTO "studies" VALUES(2,'2.25.62786873456071085637036990978593382510','simulated-exam-2','SIMULATED^0002','','20270110','simulated-exam-2 simulated 0002 ');
INSERT INTO "studies" VALUES(3,'2.25.79467384617817499615535384204919650998','simulated-exam-3','SIMULATED^0003','','20270110','simulated-exam-3 simulated 0003 ');
CREATE TABLE transfers (
	job_id INTEGER NOT NULL, 
	association TEXT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	CONSTRAINT transfers_pk PRIMARY KEY (job_id, association), 
	CONSTRAINT transfers_job_id_fk FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
CREATE TABLE users (
	name TEXT NOT NULL, 
	password_hash TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT users_pk PRIMARY KEY (name)
);
INSERT INTO "users" VALUES('radiographer','$argon2id$v=19$m=65536,t=3,p=4$anTTwhJO97SwQXMIagH7tg$UE7e200Ki71sRbvNROP/FiV35YYIM2Oz/zGL8/3ccQ4','2027-01-10 09:36:50.681424');
CREATE INDEX jobs_by_study_id_id ON jobs (study_id, id);
CREATE INDEX jobs_by_state_priority_due_at_id ON jobs (state, priority, due_at, id);
CREATE INDEX jobs_by_state_id ON jobs (state, id);
CREATE INDEX jobs_by_state_finished_at ON jobs (state, finished_at);
CREATE INDEX jobs_by_removed_at_finished_at ON jobs (removed_at, finished_at);
CREATE INDEX jobs_by_sender_id ON jobs (sender, id);
CREATE INDEX jobs_by_modality_id ON jobs (modality, id);
CREATE INDEX jobs_by_created_at ON jobs (created_at);
CREATE UNIQUE INDEX jobs_one_running ON jobs (study_id) WHERE state = 'running';
CREATE UNIQUE INDEX jobs_one_waiting ON jobs (study_id) WHERE state IN ('receiving', 'queued');
CREATE INDEX events_by_job_id ON events (job_id);
CREATE INDEX instances_by_job_id ON instances (job_id);
CREATE INDEX instances_by_study_id_sop_instance_uid ON instances (study_id, sop_instance_uid);
CREATE INDEX left_out_by_job_id ON left_out (job_id);
CREATE INDEX results_by_job_id ON results (job_id);
CREATE INDEX deliveries_by_state_destination_due_at ON deliveries (state, destination, due_at);
CREATE INDEX deliveries_by_state_destination_finished_at ON deliveries (state, destination, finished_at);
CREATE INDEX audit_by_at ON audit (at);
CREATE INDEX audit_by_job_id_id ON audit (job_id, id);
CREATE INDEX audit_by_user_name_id ON audit (user_name, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
INSERT INTO "sqlite_sequence" VALUES('audit',4);
COMMIT;
