SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.audit (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    user_name text NOT NULL,
    origin text NOT NULL,
    act text NOT NULL,
    job_id bigint,
    study_uid text,
    detail text
);
CREATE SEQUENCE public.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.audit_id_seq OWNED BY public.audit.id;
CREATE TABLE public.credentials (
    digest text NOT NULL,
    user_name text NOT NULL,
    expires_at timestamp with time zone
);
CREATE TABLE public.deliveries (
    id bigint NOT NULL,
    result_id bigint NOT NULL,
    destination text NOT NULL,
    state text NOT NULL,
    due_at timestamp with time zone,
    finished_at timestamp with time zone,
    tries integer NOT NULL,
    refusals integer NOT NULL,
    detail text,
    CONSTRAINT deliveries_due_while_pending CHECK (((state = 'pending'::text) = (due_at IS NOT NULL))),
    CONSTRAINT deliveries_finished_when_ended CHECK (((state = 'pending'::text) = (finished_at IS NULL))),
    CONSTRAINT deliveries_known_state CHECK ((state = ANY (ARRAY['pending'::text, 'delivered'::text, 'refused'::text, 'cancelled'::text])))
);
CREATE SEQUENCE public.deliveries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.deliveries_id_seq OWNED BY public.deliveries.id;
CREATE TABLE public.events (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    state text NOT NULL,
    detail text,
    CONSTRAINT events_known_state CHECK ((state = ANY (ARRAY['receiving'::text, 'queued'::text, 'running'::text, 'delivering'::text, 'done'::text, 'skipped'::text, 'failed'::text, 'cancelled'::text])))
);
CREATE SEQUENCE public.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.events_id_seq OWNED BY public.events.id;
CREATE TABLE public.instances (
    id bigint NOT NULL,
    study_id bigint NOT NULL,
    job_id bigint NOT NULL,
    sop_instance_uid text NOT NULL,
    path text NOT NULL,
    arrival text,
    received_at timestamp with time zone NOT NULL
);
CREATE SEQUENCE public.instances_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.instances_id_seq OWNED BY public.instances.id;
CREATE TABLE public.jobs (
    id bigint NOT NULL,
    study_id bigint NOT NULL,
    state text NOT NULL,
    reason text,
    modality text NOT NULL,
    sender text NOT NULL,
    priority integer NOT NULL,
    forced boolean NOT NULL,
    cut_short boolean NOT NULL,
    created_at timestamp with time zone NOT NULL,
    received_at timestamp with time zone NOT NULL,
    quiet_since timestamp with time zone NOT NULL,
    due_at timestamp with time zone,
    finished_at timestamp with time zone,
    removed_at timestamp with time zone,
    tries integer NOT NULL,
    crashes integer NOT NULL,
    stalls integer NOT NULL,
    worker text,
    bundle text,
    outcome text,
    outcome_reason text,
    given_up boolean NOT NULL,
    cued integer,
    case_score double precision,
    folder text,
    stages json,
    CONSTRAINT jobs_cannot_wait_for_ever CHECK (((state <> ALL (ARRAY['queued'::text, 'running'::text])) OR (due_at IS NOT NULL))),
    CONSTRAINT jobs_done_means_analysed CHECK (((state <> ALL (ARRAY['delivering'::text, 'done'::text])) OR (COALESCE(outcome, ''::text) = 'analyzed'::text))),
    CONSTRAINT jobs_ends_with_a_reason CHECK (((state <> ALL (ARRAY['skipped'::text, 'failed'::text, 'cancelled'::text])) OR (reason IS NOT NULL))),
    CONSTRAINT jobs_finished_when_ended CHECK (((state = ANY (ARRAY['done'::text, 'skipped'::text, 'failed'::text, 'cancelled'::text])) = (finished_at IS NOT NULL))),
    CONSTRAINT jobs_known_outcome CHECK ((outcome = ANY (ARRAY['analyzed'::text, 'skipped'::text, 'failed'::text]))),
    CONSTRAINT jobs_known_state CHECK ((state = ANY (ARRAY['receiving'::text, 'queued'::text, 'running'::text, 'delivering'::text, 'done'::text, 'skipped'::text, 'failed'::text, 'cancelled'::text]))),
    CONSTRAINT jobs_removed_once_ended CHECK (((removed_at IS NULL) OR (finished_at IS NOT NULL))),
    CONSTRAINT jobs_run_by_a_worker CHECK (((state <> 'running'::text) OR ((worker IS NOT NULL) AND (bundle IS NOT NULL))))
);
CREATE SEQUENCE public.jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.jobs_id_seq OWNED BY public.jobs.id;
CREATE TABLE public.left_out (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    sop_instance_uid text NOT NULL,
    reason text NOT NULL
);
CREATE SEQUENCE public.left_out_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.left_out_id_seq OWNED BY public.left_out.id;
CREATE TABLE public.pauses (
    id integer NOT NULL,
    since timestamp with time zone NOT NULL,
    admin text NOT NULL,
    CONSTRAINT pauses_at_most_one CHECK ((id = 1))
);
CREATE TABLE public.processes (
    name text NOT NULL,
    role text NOT NULL,
    host text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    failing json NOT NULL
);
CREATE TABLE public.results (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    formats json NOT NULL,
    sop_class_uid text NOT NULL,
    sop_instance_uid text NOT NULL,
    series_instance_uid text NOT NULL,
    path text NOT NULL
);
CREATE SEQUENCE public.results_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.results_id_seq OWNED BY public.results.id;
CREATE TABLE public.studies (
    id bigint NOT NULL,
    uid text NOT NULL,
    patient_id text NOT NULL,
    patient_name text NOT NULL,
    accession_number text NOT NULL,
    study_date text NOT NULL,
    search_text text NOT NULL
);
CREATE SEQUENCE public.studies_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.studies_id_seq OWNED BY public.studies.id;
CREATE TABLE public.transfers (
    job_id bigint NOT NULL,
    association text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE public.users (
    name text NOT NULL,
    password_hash text NOT NULL,
    created_at timestamp with time zone NOT NULL
);
ALTER TABLE ONLY public.audit ALTER COLUMN id SET DEFAULT nextval('public.audit_id_seq'::regclass);
ALTER TABLE ONLY public.deliveries ALTER COLUMN id SET DEFAULT nextval('public.deliveries_id_seq'::regclass);
ALTER TABLE ONLY public.events ALTER COLUMN id SET DEFAULT nextval('public.events_id_seq'::regclass);
ALTER TABLE ONLY public.instances ALTER COLUMN id SET DEFAULT nextval('public.instances_id_seq'::regclass);
ALTER TABLE ONLY public.jobs ALTER COLUMN id SET DEFAULT nextval('public.jobs_id_seq'::regclass);
ALTER TABLE ONLY public.left_out ALTER COLUMN id SET DEFAULT nextval('public.left_out_id_seq'::regclass);
ALTER TABLE ONLY public.results ALTER COLUMN id SET DEFAULT nextval('public.results_id_seq'::regclass);
ALTER TABLE ONLY public.studies ALTER COLUMN id SET DEFAULT nextval('public.studies_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0002');
INSERT INTO public.audit VALUES (1, '2027-01-10 18:37:01.605363+09', 'admin', 'terminal', 'add user', NULL, NULL, 'radiographer');
INSERT INTO public.audit VALUES (2, '2027-01-10 18:37:01.611691+09', 'admin', 'terminal', 'new token', NULL, NULL, 'radiographer');
INSERT INTO public.audit VALUES (3, '2027-01-10 18:37:01.61427+09', 'admin', 'terminal', 'pause', NULL, NULL, NULL);
INSERT INTO public.audit VALUES (4, '2027-01-10 18:37:01.618228+09', 'admin', 'terminal', 'view job', 2, '2.25.62786873456071085637036990978593382510', NULL);
INSERT INTO public.credentials VALUES ('213d885435a74cd7dce283b9b9156fc7611d07ca6ee320a7b29266dc131b9fd5', 'radiographer', NULL);
INSERT INTO public.deliveries VALUES (1, 1, 'pacs', 'delivered', NULL, '2027-01-10 18:36:59.644543+09', 1, 0, NULL);
INSERT INTO public.deliveries VALUES (2, 2, 'pacs', 'delivered', NULL, '2027-01-10 18:36:59.662397+09', 1, 0, NULL);
INSERT INTO public.deliveries VALUES (3, 3, 'pacs', 'delivered', NULL, '2027-01-10 18:36:59.675548+09', 1, 0, NULL);
INSERT INTO public.deliveries VALUES (4, 4, 'pacs', 'delivered', NULL, '2027-01-10 18:36:59.689139+09', 1, 0, NULL);
INSERT INTO public.deliveries VALUES (5, 5, 'pacs', 'pending', '2027-01-10 18:37:02.379872+09', NULL, 1, 0, 'no answer from 127.0.0.1:49627');
INSERT INTO public.deliveries VALUES (6, 6, 'pacs', 'pending', '2027-01-10 18:37:02.386655+09', NULL, 1, 0, 'no answer from 127.0.0.1:49627');
INSERT INTO public.deliveries VALUES (7, 7, 'pacs', 'pending', '2027-01-10 18:37:02.394397+09', NULL, 1, 0, 'no answer from 127.0.0.1:49627');
INSERT INTO public.deliveries VALUES (8, 8, 'pacs', 'pending', '2027-01-10 18:37:02.40074+09', NULL, 1, 0, 'no answer from 127.0.0.1:49627');
INSERT INTO public.events VALUES (1, 1, '2027-01-10 18:36:58.680247+09', 'receiving', NULL);
INSERT INTO public.events VALUES (2, 1, '2027-01-10 18:36:58.739255+09', 'queued', NULL);
INSERT INTO public.events VALUES (3, 1, '2027-01-10 18:36:58.744475+09', 'running', 'Try 1, by node-1:13388.');
INSERT INTO public.events VALUES (4, 1, '2027-01-10 18:36:59.594791+09', 'delivering', NULL);
INSERT INTO public.events VALUES (5, 1, '2027-01-10 18:36:59.689139+09', 'done', NULL);
INSERT INTO public.events VALUES (6, 2, '2027-01-10 18:37:00.146562+09', 'receiving', NULL);
INSERT INTO public.events VALUES (7, 2, '2027-01-10 18:37:00.193153+09', 'queued', NULL);
INSERT INTO public.events VALUES (8, 2, '2027-01-10 18:37:00.196395+09', 'running', 'Try 1, by node-1:13388.');
INSERT INTO public.events VALUES (9, 2, '2027-01-10 18:37:01.250089+09', 'delivering', NULL);
INSERT INTO public.events VALUES (10, 2, '2027-01-10 18:37:01.379872+09', 'delivering', 'pacs: no answer from 127.0.0.1:49627');
INSERT INTO public.events VALUES (11, 2, '2027-01-10 18:37:01.386655+09', 'delivering', 'pacs: no answer from 127.0.0.1:49627');
INSERT INTO public.events VALUES (12, 2, '2027-01-10 18:37:01.394397+09', 'delivering', 'pacs: no answer from 127.0.0.1:49627');
INSERT INTO public.events VALUES (13, 2, '2027-01-10 18:37:01.40074+09', 'delivering', 'pacs: no answer from 127.0.0.1:49627');
INSERT INTO public.events VALUES (14, 3, '2027-01-10 18:37:01.635985+09', 'receiving', NULL);
INSERT INTO public.events VALUES (15, 3, '2027-01-10 18:37:01.665655+09', 'queued', NULL);
INSERT INTO public.instances VALUES (1, 1, 1, '2.25.146601393360303624704326469652101177724', 'studies/df30f05e220b967113309c2e73ae2258/b127af433d4a46feb59336aed34acddb.dcm', '{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"RCC","series_uid":null,"position_mm":null}', '2027-01-10 18:36:58.680247+09');
INSERT INTO public.instances VALUES (2, 2, 2, '2.25.225678901113707051603288988831193377195', 'studies/0d8f42a004f7df37c0148d05fa6d1e55/44bffb67fb304d9bb88f612d74e91692.dcm', '{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"RCC","series_uid":null,"position_mm":null}', '2027-01-10 18:37:00.146562+09');
INSERT INTO public.instances VALUES (3, 2, 2, '2.25.31644611588621212125642908334425801756', 'studies/0d8f42a004f7df37c0148d05fa6d1e55/75879015e14b4019927da472e6833bd7.dcm', '{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"LCC","series_uid":null,"position_mm":null}', '2027-01-10 18:37:00.165589+09');
INSERT INTO public.instances VALUES (4, 3, 3, '2.25.322114397319934024607474706471523514332', 'studies/2b759096af532e76ab7d50e7e8aade10/f8a8c15af4ca4c37b29664c39889e3ae.dcm', '{"modality":"MG","image":true,"mark":false,"own_result":false,"urgent":false,"view":"RCC","series_uid":null,"position_mm":null}', '2027-01-10 18:37:01.635985+09');
INSERT INTO public.jobs VALUES (1, 1, 'done', NULL, 'MG', 'SCANNER', 1, false, false, '2027-01-10 18:36:58.680247+09', '2027-01-10 18:36:58.680247+09', '2027-01-10 18:36:58.718899+09', NULL, '2027-01-10 18:36:59.689139+09', NULL, 1, 0, 0, 'node-1:13388', 'starter 0dda7899', 'analyzed', NULL, false, 1, NULL, 'studies/df30f05e220b967113309c2e73ae2258/results-1-1', '{"Reading headers": 0.003, "Reading images": 0.038, "Searching the mammograms": 0.644, "Writing results": 0.136}');
INSERT INTO public.jobs VALUES (2, 2, 'delivering', NULL, 'MG', 'SCANNER', 1, false, false, '2027-01-10 18:37:00.146562+09', '2027-01-10 18:37:00.165589+09', '2027-01-10 18:37:00.181136+09', NULL, NULL, NULL, 1, 0, 0, 'node-1:13388', 'starter 0dda7899', 'analyzed', NULL, false, 1, 0.7953136967024635, 'studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1', '{"Reading headers": 0.006, "Reading images": 0.059, "Searching the mammograms": 0.886, "Writing results": 0.085}');
INSERT INTO public.jobs VALUES (3, 3, 'queued', NULL, 'MG', 'SCANNER', 1, false, false, '2027-01-10 18:37:01.635985+09', '2027-01-10 18:37:01.635985+09', '2027-01-10 18:37:01.656511+09', '2027-01-10 18:37:01.656511+09', NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, false, NULL, NULL, NULL, NULL);
INSERT INTO public.pauses VALUES (1, '2027-01-10 18:37:01.612712+09', 'radiographer');
INSERT INTO public.results VALUES (1, 1, '["seg"]', '1.2.840.10008.5.1.4.1.1.66.4', '2.25.29151110914178338803098060629894949246', '2.25.211527835726473128086407333364589508142', 'studies/df30f05e220b967113309c2e73ae2258/results-1-1/seg-9101.dcm');
INSERT INTO public.results VALUES (2, 1, '["tid1500"]', '1.2.840.10008.5.1.4.1.1.88.33', '2.25.8057579917243276447013293685466570863', '2.25.284051423320284506146659054473511551544', 'studies/df30f05e220b967113309c2e73ae2258/results-1-1/tid1500-9001.dcm');
INSERT INTO public.results VALUES (3, 1, '["tid1500"]', '1.2.840.10008.5.1.4.1.1.88.33', '2.25.241685298243450187464361292749370886546', '2.25.174537035829334084267602161191737191729', 'studies/df30f05e220b967113309c2e73ae2258/results-1-1/tid1500-9002.dcm');
INSERT INTO public.results VALUES (4, 1, '["cad-sr"]', '1.2.840.10008.5.1.4.1.1.88.50', '2.25.267127961609980437472594143866320478323', '2.25.314644737003515534206038444559787229646', 'studies/df30f05e220b967113309c2e73ae2258/results-1-1/cad-sr-9003.dcm');
INSERT INTO public.results VALUES (5, 2, '["seg"]', '1.2.840.10008.5.1.4.1.1.66.4', '2.25.302219823973471385363056100802738309765', '2.25.79363513842119723244339239862540943698', 'studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/seg-9101.dcm');
INSERT INTO public.results VALUES (6, 2, '["tid1500"]', '1.2.840.10008.5.1.4.1.1.88.33', '2.25.164479524962228658236068057420970771098', '2.25.214137019933456312695180505280456464624', 'studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/tid1500-9001.dcm');
INSERT INTO public.results VALUES (7, 2, '["tid1500"]', '1.2.840.10008.5.1.4.1.1.88.33', '2.25.49208120672420760670082772451645858852', '2.25.323901120095731882675565034817416291162', 'studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/tid1500-9002.dcm');
INSERT INTO public.results VALUES (8, 2, '["cad-sr"]', '1.2.840.10008.5.1.4.1.1.88.50', '2.25.279075770679937838550589347841402153886', '2.25.80237949943620605124563150721978032352', 'studies/0d8f42a004f7df37c0148d05fa6d1e55/results-2-1/cad-sr-9003.dcm');
INSERT INTO public.studies VALUES (1, '2.25.74247420543615770238389199357835236968', 'simulated-exam-1', 'SIMULATED^0001', '', '20270110', 'simulated-exam-1 simulated 0001 ');
INSERT INTO public.studies VALUES (2, '2.25.62786873456071085637036990978593382510', 'simulated-exam-2', 'SIMULATED^0002', '', '20270110', 'simulated-exam-2 simulated 0002 ');
INSERT INTO public.studies VALUES (3, '2.25.79467384617817499615535384204919650998', 'simulated-exam-3', 'SIMULATED^0003', '', '20270110', 'simulated-exam-3 simulated 0003 ');
INSERT INTO public.users VALUES ('radiographer', '$argon2id$v=19$m=65536,t=3,p=4$Sd+fH+hBsHFF67DBo6iZNA$3lqq+HIEDmBPoBJ10X5Waw1LtVUEQLyVQ6ScJ4R7Z+E', '2027-01-10 18:37:01.602227+09');
SELECT pg_catalog.setval('public.audit_id_seq', 4, true);
SELECT pg_catalog.setval('public.deliveries_id_seq', 8, true);
SELECT pg_catalog.setval('public.events_id_seq', 15, true);
SELECT pg_catalog.setval('public.instances_id_seq', 4, true);
SELECT pg_catalog.setval('public.jobs_id_seq', 3, true);
SELECT pg_catalog.setval('public.left_out_id_seq', 1, false);
SELECT pg_catalog.setval('public.results_id_seq', 8, true);
SELECT pg_catalog.setval('public.studies_id_seq', 3, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.credentials
    ADD CONSTRAINT credentials_pk PRIMARY KEY (digest);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_result_id_destination_unique UNIQUE (result_id, destination);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_path_unique UNIQUE (path);
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.left_out
    ADD CONSTRAINT left_out_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.pauses
    ADD CONSTRAINT pauses_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.processes
    ADD CONSTRAINT processes_pk PRIMARY KEY (name, role);
ALTER TABLE ONLY public.results
    ADD CONSTRAINT results_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.results
    ADD CONSTRAINT results_sop_instance_uid_unique UNIQUE (sop_instance_uid);
ALTER TABLE ONLY public.studies
    ADD CONSTRAINT studies_pk PRIMARY KEY (id);
ALTER TABLE ONLY public.studies
    ADD CONSTRAINT studies_uid_unique UNIQUE (uid);
ALTER TABLE ONLY public.transfers
    ADD CONSTRAINT transfers_pk PRIMARY KEY (job_id, association);
ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pk PRIMARY KEY (name);
CREATE INDEX audit_by_at ON public.audit USING btree (at);
CREATE INDEX audit_by_job_id_id ON public.audit USING btree (job_id, id);
CREATE INDEX audit_by_user_name_id ON public.audit USING btree (user_name, id);
CREATE INDEX deliveries_by_state_destination_due_at ON public.deliveries USING btree (state, destination, due_at);
CREATE INDEX deliveries_by_state_destination_finished_at ON public.deliveries USING btree (state, destination, finished_at);
CREATE INDEX events_by_job_id ON public.events USING btree (job_id);
CREATE INDEX instances_by_job_id ON public.instances USING btree (job_id);
CREATE INDEX instances_by_study_id_sop_instance_uid ON public.instances USING btree (study_id, sop_instance_uid);
CREATE INDEX jobs_by_created_at ON public.jobs USING btree (created_at);
CREATE INDEX jobs_by_modality_id ON public.jobs USING btree (modality, id);
CREATE INDEX jobs_by_removed_at_finished_at ON public.jobs USING btree (removed_at, finished_at);
CREATE INDEX jobs_by_sender_id ON public.jobs USING btree (sender, id);
CREATE INDEX jobs_by_state_finished_at ON public.jobs USING btree (state, finished_at);
CREATE INDEX jobs_by_state_id ON public.jobs USING btree (state, id);
CREATE INDEX jobs_by_state_priority_due_at_id ON public.jobs USING btree (state, priority, due_at, id);
CREATE INDEX jobs_by_study_id_id ON public.jobs USING btree (study_id, id);
CREATE UNIQUE INDEX jobs_one_running ON public.jobs USING btree (study_id) WHERE (state = 'running'::text);
CREATE UNIQUE INDEX jobs_one_waiting ON public.jobs USING btree (study_id) WHERE (state = ANY (ARRAY['receiving'::text, 'queued'::text]));
CREATE INDEX left_out_by_job_id ON public.left_out USING btree (job_id);
CREATE INDEX results_by_job_id ON public.results USING btree (job_id);
ALTER TABLE ONLY public.credentials
    ADD CONSTRAINT credentials_user_name_fk FOREIGN KEY (user_name) REFERENCES public.users(name) ON DELETE CASCADE;
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_result_id_fk FOREIGN KEY (result_id) REFERENCES public.results(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_job_id_fk FOREIGN KEY (job_id) REFERENCES public.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_job_id_fk FOREIGN KEY (job_id) REFERENCES public.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_study_id_fk FOREIGN KEY (study_id) REFERENCES public.studies(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_study_id_fk FOREIGN KEY (study_id) REFERENCES public.studies(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.left_out
    ADD CONSTRAINT left_out_job_id_fk FOREIGN KEY (job_id) REFERENCES public.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.results
    ADD CONSTRAINT results_job_id_fk FOREIGN KEY (job_id) REFERENCES public.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.transfers
    ADD CONSTRAINT transfers_job_id_fk FOREIGN KEY (job_id) REFERENCES public.jobs(id) ON DELETE CASCADE;
