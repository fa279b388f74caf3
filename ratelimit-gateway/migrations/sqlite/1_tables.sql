-- docs/gateway.md describes these tables. NULL is a field's default, and a flag is 0 or 1.

CREATE TABLE ratelimit_routes (
    service TEXT NOT NULL,
    host TEXT NOT NULL DEFAULT '',
    path TEXT NOT NULL DEFAULT '/',
    upstreams TEXT NOT NULL,
    PRIMARY KEY (host, path)
);

CREATE TABLE ratelimit_rules (
    name TEXT NOT NULL PRIMARY KEY,
    sort_order BIGINT,
    enabled INTEGER,
    service TEXT,
    methods TEXT,
    path TEXT,
    exact INTEGER,
    count_by TEXT,
    mode TEXT,
    algorithm TEXT,
    lock_time TEXT,
    lock_num BIGINT,
    burst BIGINT,
    cost BIGINT,
    refund_on TEXT,
    message TEXT,
    on_outage TEXT,
    shadow INTEGER,
    status BIGINT
);

CREATE TABLE ratelimit_rule_entries (
    id INTEGER PRIMARY KEY,
    rule_name TEXT NOT NULL,
    kind TEXT NOT NULL,
    entry TEXT NOT NULL,
    FOREIGN KEY (rule_name) REFERENCES ratelimit_rules (name) ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE INDEX ratelimit_rule_entries_by_rule ON ratelimit_rule_entries (rule_name);

CREATE TABLE ratelimit_overrides (
    service TEXT NOT NULL,
    name TEXT NOT NULL,
    variant TEXT NOT NULL DEFAULT '',
    lock_num BIGINT,
    shadow INTEGER,
    replace_computed INTEGER,
    PRIMARY KEY (service, name, variant)
);

CREATE TABLE ratelimit_changes (
    id INTEGER PRIMARY KEY,
    changed_at TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    old_value TEXT,
    new_value TEXT
);

-- Editors update this one row first, and so take turns.
CREATE TABLE ratelimit_edit_lock (id INTEGER NOT NULL PRIMARY KEY, edits BIGINT NOT NULL);
INSERT INTO ratelimit_edit_lock VALUES (1, 0);
