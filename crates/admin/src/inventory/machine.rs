//! What the journal says of one Machine, and the row that follows from that and its guest's reports.

use std::sync::Arc;

use bootbeacon_planner::deletions::DeletedBy;
use bootbeacon_planner::health_check::DEFAULT_STARTUP_TIMEOUT;
use bootbeacon_schemas::Reason;
use bootbeacon_schemas::event::Versions;
use bootbeacon_schemas::record::{Action, Decision, MachineFacts};
use serde::Deserialize;

use super::guest::Reports;
use super::row::{Outlook, Place, Row, Second, Succession, Trouble};
use super::shared::Shared;
use super::views::State;

/// The reason for a Machine whose guest reported no failure, and that got no Node.
pub const NO_NODE: &str = "NodeStartupTimeout";

pub struct Machine {
    pub name: Arc<str>,
    pub place: Arc<Place>,
    pub facts: Arc<MachineFacts>,
    pub created: Second,
    pub joined: Option<Second>,
    pub deleted: Option<Second>,
    /// When it first fell due for replacement, and whether it still is.
    fell_due: Option<Second>,
    is_due: bool,
    /// From its last decision.
    outlook: Option<Arc<Outlook>>,
    succession: Option<Arc<Succession>>,
}

impl Machine {
    pub fn new(
        name: Arc<str>,
        place: Arc<Place>,
        facts: Arc<MachineFacts>,
        created: Second,
    ) -> Self {
        let (joined, deleted, fell_due, outlook) = (None, None, None, None);
        Self {
            name,
            place,
            facts,
            created,
            joined,
            deleted,
            fell_due,
            is_due: false,
            outlook,
            succession: None,
        }
    }

    /// Stands in for the Machine of a guest that matches none.
    pub fn absent(guest: &Reports, shared: &mut Shared) -> Self {
        let facts = shared.facts(MachineFacts::default());
        Self::new(guest.hostname.clone(), guest.cluster.clone(), facts, guest.first_seen)
    }

    /// An older record must not undo a join or a deletion.
    pub fn advance(&mut self, joined: Option<Second>, deleted: Option<Second>) {
        (self.joined, self.deleted) = (self.joined.or(joined), self.deleted.or(deleted));
        if !self.is_waiting() {
            self.outlook = None;
        }
    }

    pub fn succession(&mut self) -> &mut Succession {
        Arc::make_mut(self.succession.get_or_insert_default())
    }

    fn is_waiting(&self) -> bool {
        self.joined.is_none() && self.deleted.is_none()
    }

    pub fn add(&mut self, decision: &Decision, shared: &mut Shared) {
        let at = Second::from(decision.time);
        if !self.is_waiting() || at < self.created {
            return;
        }
        let input = |field| decision.input.as_ref()?.get(field).filter(|it| !it.is_null());
        match decision.action {
            Action::Hold | Action::WouldHold | Action::Release | Action::WouldRelease => {
                // The planner records a pool's pace only for a Machine that is due.
                let is_release = matches!(decision.action, Action::Release | Action::WouldRelease);
                self.is_due = is_release || input("pace").is_some();
            }
            Action::Lift => self.is_due &= decision.reason != "Booting",
            Action::DeletedByOthers => {
                // A person may delete a Machine at any time, which says nothing about its boot.
                self.is_due |= DeletedBy::of(decision) != Some(DeletedBy::Other)
                    || self.outlook.is_some()
                    || at >= self.created.plus(DEFAULT_STARTUP_TIMEOUT);
            }
            Action::Stall => {}
            _ => return,
        }
        self.fell_due = self.fell_due.or(self.is_due.then_some(at));
        self.outlook = (decision.action != Action::Lift).then(|| {
            let why = shared.explanation(decision.reason.clone(), decision.message.clone());
            shared.outlook(Outlook {
                is_held: decision.action == Action::Hold,
                why,
                until: input("until").and_then(|it| Deserialize::deserialize(it).ok()),
                place: input("place").and_then(|it| Deserialize::deserialize(it).ok()),
            })
        });
    }

    /// `planned` is from the controller's latest plan, which is newer than any decision.
    pub fn row(
        &self,
        guest: Option<&Reports>,
        planned: Option<&Arc<Outlook>>,
        shared: &mut Shared,
    ) -> Row {
        let state = self.state(guest);
        let has_outcome = matches!(state, State::Failed | State::Succeeded | State::Joined);
        let failed = guest.and_then(|it| it.failed).or(self.fell_due.filter(|_| has_outcome));
        let reported = guest.and_then(|it| it.trouble.clone());
        let trouble = match failed {
            Some(at) => reported.or_else(|| Some(unreported(guest, at, shared))),
            None => reported.filter(|_| !has_outcome),
        };
        Row {
            name: self.name.clone(),
            is_machine: true,
            place: self.place.clone(),
            software: guest
                .map_or_else(|| shared.software(&Versions::default()), |it| it.software.clone()),
            facts: self.facts.clone(),
            state,
            created: self.created,
            joined: self.joined,
            deleted: self.deleted,
            succeeded: guest.and_then(|it| it.succeeded),
            failed,
            trouble,
            cleared: guest.is_some_and(|it| it.cleared),
            succession: self.succession.clone(),
            boot_ms: guest.and_then(|it| it.boot_ms),
            outlook: planned.or(self.outlook.as_ref()).filter(|_| self.is_waiting()).cloned(),
        }
    }

    fn state(&self, guest: Option<&Reports>) -> State {
        match guest {
            _ if self.joined.is_some() => State::Joined,
            _ if self.is_due => State::Failed,
            Some(Reports { failed: Some(_), succeeded: None, .. }) => State::Failed,
            _ if self.deleted.is_some() => State::Abandoned,
            Some(Reports { succeeded: Some(_), .. }) => State::Succeeded,
            Some(_) => State::Booting,
            None => State::Silent,
        }
    }
}

/// The trouble of a Machine that fell due at `due`, and whose guest named no cause.
fn unreported(guest: Option<&Reports>, due: Second, shared: &mut Shared) -> Arc<Trouble> {
    let (reason, line) = match guest.filter(|guest| guest.first_seen <= due) {
        None => (
            Reason::NoReport.as_str(),
            "The guest sent nothing, and the Machine got no Node in time.",
        ),
        Some(_) => (NO_NODE, "The guest reported no failure, but the Machine got no Node in time."),
    };
    shared.trouble(reason, None, line, &[])
}
