//! Helpers that build queries and decode rows.

use bootbeacon_schemas::Scope;
use bootbeacon_schemas::guest::Guest;
use bootbeacon_schemas::record::MachineRecord;
use bootbeacon_schemas::text::{cut, printable};
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Row, SqlSafeStr};

use crate::JournalError;
use crate::damage::{Damaged, Fault};

/// A query's bound text values. Numbers are written into the SQL, but text from outside never is.
/// sqlx's own builder cannot be used: it writes `?` for the `Any` driver, which PostgreSQL rejects.
#[derive(Default)]
pub(crate) struct Values(Vec<String>);

impl Values {
    /// The placeholder that stands for `value`.
    pub(crate) fn add(&mut self, value: &str) -> String {
        self.add_whole(searchable(value))
    }

    /// For text that is stored, and not searched for.
    pub(crate) fn add_whole(&mut self, value: String) -> String {
        self.0.push(value);
        format!("${}", self.0.len())
    }

    /// A condition for each value that is set.
    pub(crate) fn equal(&mut self, columns: &[(&str, &Option<String>)]) -> String {
        let set = columns.iter().filter_map(|(column, value)| Some((column, value.as_ref()?)));
        set.map(|(column, value)| format!(" AND {column} = {}", self.add(value))).collect()
    }

    /// Builds the query. It is not cached as a prepared statement, because its numbers vary.
    pub(crate) fn bind(self, sql: String) -> Query<'static, Any, AnyArguments> {
        self.0.into_iter().fold(sqlx::query(AssertSqlSafe(sql)).persistent(false), Query::bind)
    }
}

/// Binds the scope as `$1`, `$2` and `$3`.
pub(crate) fn scoped(sql: impl SqlSafeStr, scope: &Scope) -> Query<'static, Any, AnyArguments> {
    sqlx::query(sql).bind(&scope.site).bind(&scope.namespace).bind(&scope.cluster)
}

/// The SQL condition that a row belongs to this cluster.
pub(crate) fn in_scope(scope: &Scope, values: &mut Values) -> String {
    let [site, namespace, cluster] =
        [&scope.site, &scope.namespace, &scope.cluster].map(|it| values.add(it));
    format!("site = {site} AND namespace = {namespace} AND cluster = {cluster}")
}

/// The SQL condition that the rows of tables `a` and `b` belong to the same cluster.
pub(crate) fn same_scope(a: &str, b: &str) -> String {
    ["site", "namespace", "cluster"].map(|name| format!("{a}.{name} = {b}.{name}")).join(" AND ")
}

/// Makes a guest's text safe to index. PostgreSQL refuses a NUL, and a long value in an index.
pub(crate) fn searchable(text: &str) -> String {
    cut(&printable(text), 256).into_owned()
}

pub(crate) fn scope(row: &AnyRow) -> Result<Scope, JournalError> {
    Ok(Scope {
        site: row.try_get("site")?,
        namespace: row.try_get("namespace")?,
        cluster: row.try_get("cluster")?,
    })
}

pub(crate) fn guest(row: &AnyRow) -> Result<Guest, Fault> {
    state(row, Damaged::Guest, "guest_id")
}

pub(crate) fn life(row: &AnyRow) -> Result<MachineRecord, Fault> {
    state(row, Damaged::Life, "uid")
}

fn state<T: DeserializeOwned>(
    row: &AnyRow,
    damaged: fn(Scope, String) -> Damaged,
    key: &str,
) -> Result<T, Fault> {
    match from_json(row.try_get("state")?) {
        Ok(state) => Ok(state),
        Err(cause) => Err(damaged(scope(row)?, row.try_get(key)?).because(cause)),
    }
}

/// Checking all the bytes for UTF-8 at once is quicker than the parser's check of each string.
pub(crate) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    str::from_utf8(bytes).map_or_else(|_| serde_json::from_slice(bytes), serde_json::from_str)
}

/// Splits `rows` into chunks of a few fixed sizes, so that prepared statements can be reused.
pub(crate) fn chunks<T>(mut rows: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let size = [256, 32, 4, 1].into_iter().find(|size| *size <= rows.len())?;
        rows.split_off(..size)
    })
}

/// The scope of an entry that belongs to no cluster.
pub(crate) fn no_scope() -> Scope {
    Scope { site: String::new(), namespace: String::new(), cluster: String::new() }
}
