-- docs/gateway.md describes these tables. NULL is a field's default, and a flag is 0 or 1.

CREATE TABLE ratelimit_routes (
    service VARCHAR(255) NOT NULL,
    host VARCHAR(255) NOT NULL DEFAULT '',
    path VARCHAR(255) NOT NULL DEFAULT '/',
    upstreams TEXT NOT NULL,
    PRIMARY KEY (host, path)
) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE ratelimit_rules (
    name VARCHAR(255) NOT NULL PRIMARY KEY,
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
) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE ratelimit_rule_entries (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    rule_name VARCHAR(255) NOT NULL,
    kind VARCHAR(255) NOT NULL,
    entry TEXT NOT NULL,
    FOREIGN KEY (rule_name) REFERENCES ratelimit_rules (name) ON UPDATE CASCADE ON DELETE CASCADE
) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE ratelimit_overrides (
    service VARCHAR(255) NOT NULL,
    name VARCHAR(255) NOT NULL,
    variant VARCHAR(255) NOT NULL DEFAULT '',
    lock_num BIGINT,
    shadow INTEGER,
    replace_computed INTEGER,
    PRIMARY KEY (service, name, variant)
) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE ratelimit_changes (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    changed_at TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    old_value LONGTEXT,
    new_value LONGTEXT
) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Editors update this one row first, and so take turns.
CREATE TABLE ratelimit_edit_lock (id INTEGER NOT NULL PRIMARY KEY, edits BIGINT NOT NULL) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
INSERT INTO ratelimit_edit_lock VALUES (1, 0);
