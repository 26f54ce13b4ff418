//! The SQL that differs between SQLite and PostgreSQL.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Engine {
    Sqlite,
    Postgres,
}

impl Engine {
    /// SQL to run on each new connection. A commit must be on disk before its message is
    /// acknowledged. Neither WAL mode's usual setting nor `synchronous_commit = off` ensures that.
    pub(crate) fn setup(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
                 PRAGMA cache_size = -1024"
            }
            // A consumer replica that freezes in a transaction must not keep the write lock.
            Self::Postgres => {
                "SET idle_in_transaction_session_timeout = '30s'; \
                 SELECT set_config('synchronous_commit', 'on', false) \
                 WHERE current_setting('synchronous_commit') = 'off'"
            }
        }
    }

    /// SQL to run on the connection that writes. SQLite's checkpoints are rarer because the next
    /// batch changes the same pages again. Each statement's undo log stays in memory.
    ///
    /// PostgreSQL's statistics lag behind a backlog, and it would then read a whole table to find a
    /// batch's keys, so `enable_seqscan` is off. That inflates the estimated cost of a query with no
    /// index, which would start the slow JIT compiler. Each row of the inbox is compressed, and lz4 is
    /// quicker than the default method.
    pub(crate) fn writer_setup(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "PRAGMA wal_autocheckpoint = 16384; PRAGMA temp_store = MEMORY; \
                 PRAGMA journal_size_limit = 134217728"
            }
            Self::Postgres => {
                "SET enable_seqscan = off; SET jit = off; SELECT set_config(name, 'lz4', false) FROM pg_settings \
                 WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
            }
        }
    }

    /// SQL that enlarges the connection's page cache, and SQL that gives the memory back.
    pub(crate) fn large_cache(self) -> Option<[&'static str; 2]> {
        (self == Self::Sqlite).then_some([
            "PRAGMA cache_size = -16384",
            "PRAGMA cache_size = -1024; PRAGMA shrink_memory",
        ])
    }

    /// `rows` lists of `columns` placeholders each. SQLite gets `?`, because it looks up numbered
    /// placeholders one by one.
    pub(crate) fn placeholders(self, rows: usize, columns: usize) -> String {
        let number = |row: usize, column: usize| format!("${}", row * columns + column);
        let rows = match self {
            Self::Sqlite => vec![vec!["?"; columns].join(","); rows],
            Self::Postgres => (0..rows)
                .map(|row| Vec::from_iter((1..=columns).map(|it| number(row, it))).join(","))
                .collect(),
        };
        format!("({})", rows.join("),("))
    }

    /// Any error rolls back the whole transaction. `OR FAIL` therefore saves SQLite from copying
    /// every page that it touches in order to undo a single statement.
    pub(crate) fn bulk_insert(self) -> &'static str {
        match self {
            Self::Sqlite => "INSERT OR FAIL",
            Self::Postgres => "INSERT",
        }
    }

    /// Starts a transaction that excludes other writers. PostgreSQL would otherwise commit
    /// positions out of order, and a reader that follows positions would skip entries.
    pub(crate) fn begin_write(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgres => "BEGIN; SELECT pg_advisory_xact_lock(hashtext('bootbeacon journal'))",
        }
    }

    /// A text column as bytes. Damaged text may not be UTF-8, and would then fail the whole query
    /// before its row could be named.
    pub(crate) fn as_bytes(self, column: &str) -> String {
        match self {
            Self::Sqlite => format!("CAST({column} AS BLOB)"),
            Self::Postgres => format!("convert_to({column}, 'UTF8')"),
        }
    }

    pub(crate) fn joined_bytes(self, first: &str, second: &str) -> String {
        match self {
            Self::Sqlite => self.as_bytes(&format!("{first} || {second}")),
            Self::Postgres => format!("{first} || {second}"),
        }
    }

    /// What `history::entry` reads, from `entries e`.
    pub(crate) fn entry_columns(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "e.position, e.kind, CAST(e.detail AS BLOB) AS detail, CAST(e.body AS BLOB) AS body"
            }
            Self::Postgres => "e.position, e.kind, convert_to(e.detail, 'UTF8') AS detail, e.body",
        }
    }

    /// What `sql::guest` reads, from `guests`.
    pub(crate) fn guest_columns(self) -> String {
        format!("guest_id, site, namespace, cluster, {} AS state", self.as_bytes("state"))
    }

    /// What `sql::life` reads, from `lives`.
    pub(crate) fn life_columns(self) -> String {
        format!("uid, site, namespace, cluster, {} AS state", self.as_bytes("state"))
    }

    pub(crate) fn size(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "SELECT (page_count - freelist_count) * page_size \
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            }
            Self::Postgres => {
                "SELECT SUM(pg_total_relation_size(name))::BIGINT \
                 FROM unnest(ARRAY['inbox', 'entries', 'guests', 'lives']) AS name"
            }
        }
    }

    pub(crate) fn has_format_table(self) -> &'static str {
        match self {
            Self::Sqlite => "SELECT COUNT(*) FROM sqlite_master WHERE name = 'format'",
            Self::Postgres => "SELECT COUNT(to_regclass('format'))",
        }
    }

    /// A migration with its column types filled in.
    pub(crate) fn spell(self, migration: &str) -> String {
        let (position, bytes, name) = match self {
            Self::Sqlite => ("INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB", "TEXT"),
            Self::Postgres => (
                "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
                "BYTEA",
                "TEXT COLLATE \"C\"",
            ),
        };
        migration.replace("{position}", position).replace("{bytes}", bytes).replace("{name}", name)
    }
}
