//! One Machine, or one guest that matches no Machine. There may be hundreds of thousands of rows, so
//! they share their text, and their times are whole seconds.

use std::num::NonZeroU32;
use std::sync::Arc;

use bootbeacon_schemas::Scope;
use bootbeacon_schemas::record::MachineFacts;
use jiff::{SignedDuration, Timestamp};

use super::views::State;

/// The slot of a row. A slot is used again once its guest is matched to a Machine.
pub type RowId = u32;

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub name: Arc<str>,
    pub is_machine: bool,
    pub place: Arc<Place>,
    pub software: Arc<Software>,
    pub facts: Arc<MachineFacts>,
    pub state: State,
    pub created: Second,
    pub joined: Option<Second>,
    pub deleted: Option<Second>,
    /// When its guest reported success.
    pub succeeded: Option<Second>,
    /// Stays set if the Machine recovers. If it is set, so is `trouble`.
    pub failed: Option<Second>,
    /// Its failure, or else its stall.
    pub trouble: Option<Arc<Trouble>>,
    pub cleared: bool,
    /// From the kernel's start to success.
    pub boot_ms: Option<NonZeroU32>,
    pub outlook: Option<Arc<Outlook>>,
    pub succession: Option<Arc<Succession>>,
}

/// The names of the Machines before and after this one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Succession {
    pub replaces: Option<Arc<str>>,
    pub replaced_by: Option<Arc<str>>,
}

impl Row {
    pub fn is_held(&self) -> bool {
        self.outlook.as_ref().is_some_and(|it| it.is_held)
    }

    pub fn is_held_on_request(&self) -> bool {
        self.outlook.as_ref().is_some_and(|it| ["Kept", "Paused"].contains(&&*it.why.reason))
    }

    /// Whether it is failed, and is not known to be deleted.
    pub fn is_failing(&self) -> bool {
        self.state == State::Failed && self.deleted.is_none()
    }

    /// When it joined, or when a guest that has no Machine succeeded.
    pub fn came_up(&self) -> Option<Second> {
        self.joined.or(self.succeeded.filter(|_| self.state == State::Succeeded))
    }

    pub fn version(&self) -> Option<&str> {
        self.facts.version.as_deref().or(self.software.kubeadm.as_deref())
    }

    pub fn failure(&self) -> Option<(Second, &Arc<Fault>)> {
        Some((self.failed?, &self.trouble.as_ref()?.fault))
    }
}

/// A pool, or the part of a cluster that is in no pool.
#[derive(Debug, PartialEq)]
pub struct Place {
    /// Counts up from 0.
    pub id: u32,
    /// The `id` of the cluster's place that has no pool.
    pub cluster: u32,
    pub scope: Scope,
    pub pool: Option<String>,
}

impl Place {
    /// `namespace/cluster`.
    pub fn cluster_name(&self) -> String {
        format!("{}/{}", self.scope.namespace, self.scope.cluster)
    }

    /// The pool's name without its kind.
    pub fn pool_name(&self) -> Option<&str> {
        self.pool.as_ref()?.rsplit('/').next()
    }
}

/// What a guest says that it runs.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Software {
    pub image: Option<String>,
    pub os: Option<String>,
    pub kubeadm: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Trouble {
    pub fault: Arc<Fault>,
    /// The decisive line.
    pub line: Box<str>,
}

/// What the failures of one incident have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub reason: String,
    pub cause: Option<String>,
    /// The decisive line without its names and numbers.
    pub pattern: String,
}

impl Fault {
    /// Its reason and its cause.
    pub fn codes(&self) -> impl Iterator<Item = &str> {
        let cause = self.cause.as_deref().filter(|it| !it.eq_ignore_ascii_case(&self.reason));
        [&*self.reason].into_iter().chain(cause)
    }
}

/// What the planner last said about a Machine that has not joined.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Outlook {
    pub is_held: bool,
    pub why: Arc<Explanation>,
    pub until: Option<Timestamp>,
    /// Its place in its pool's queue for release. The lowest goes first.
    pub place: Option<usize>,
}

/// The Machines of a pool mostly wait for the same thing, and share this.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Explanation {
    pub reason: String,
    pub message: String,
}

/// Seconds since 1970. A time before then or after 2106 becomes the nearest that fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Second(NonZeroU32);

impl Second {
    pub const MIN: Self = Self(NonZeroU32::MIN);
    pub const MAX: Self = Self(NonZeroU32::MAX);

    pub fn new(seconds: i64) -> Self {
        NonZeroU32::new(seconds.clamp(0, u32::MAX.into()) as u32).map_or(Self::MIN, Self)
    }

    pub fn get(self) -> u32 {
        self.0.get()
    }

    pub fn plus(self, length: SignedDuration) -> Self {
        Self::new(i64::from(self.get()) + length.as_secs())
    }
}

impl From<Timestamp> for Second {
    fn from(time: Timestamp) -> Self {
        Self::new(time.as_second())
    }
}

impl From<Second> for Timestamp {
    fn from(time: Second) -> Self {
        Self::UNIX_EPOCH + SignedDuration::from_secs(time.get().into())
    }
}
