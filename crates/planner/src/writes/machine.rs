//! The patches to one Machine: their order, and what happens when each fails.

use jiff::Timestamp;
use uuid::Uuid;

use crate::conditions::{Condition, Status};
use crate::outcome::{KubeEvent, MachinePlan};
use crate::world::Annotation;

#[derive(Debug)]
pub struct MachineWrites {
    pub name: String,
    pub uid: String,
    /// The first patch carries this, and each later patch carries what the previous one returned.
    /// So a change to the Machine by anyone else makes the remaining patches conflict.
    pub resource_version: String,
    pub patches: Vec<Patch>,
    /// To publish once the conditions are written.
    pub events: Vec<KubeEvent>,
    /// The guest's event that decided the verdict.
    pub event_id: Option<Uuid>,
    pub urgency: Urgency,
    pub is_release: bool,
    is_overdue: bool,
}

#[derive(Debug)]
pub enum Patch {
    Conditions(Vec<Condition>),
    Annotations {
        remediation: Option<Annotation>,
        /// Remove the operator's `keep` and `release` requests.
        clear_requests: bool,
    },
    /// The reason and the message, which go on the infrastructure machine.
    FailureFields((String, String)),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// First, because a hold or a release races with MachineHealthCheck.
    Annotation,
    Failure,
    Routine,
}

impl MachineWrites {
    pub(super) fn new(plan: MachinePlan, now: Timestamp) -> Self {
        let MachinePlan { annotation: remediation, clear_requests, .. } = plan;
        let urgency = match plan.conditions.iter().flatten().any(|it| it.status == Status::False) {
            _ if remediation.is_some() => Urgency::Annotation,
            true => Urgency::Failure,
            false => Urgency::Routine,
        };
        let conditions = plan.conditions.map(Patch::Conditions);
        let annotations = (remediation.is_some() || clear_requests)
            .then_some(Patch::Annotations { remediation, clear_requests });
        // A released Machine can be deleted at once, so its conditions go first. A hold races with
        // MachineHealthCheck, so its annotation goes first.
        let is_release = remediation == Some(Annotation::Release);
        let ordered =
            if is_release { [conditions, annotations] } else { [annotations, conditions] };
        let failure_fields = plan.failure_fields.map(Patch::FailureFields);
        let mut patches = Vec::from_iter(ordered.into_iter().chain([failure_fields]).flatten());
        patches.shrink_to_fit();
        Self {
            name: plan.name,
            uid: plan.uid,
            resource_version: plan.resource_version,
            patches,
            events: plan.events,
            event_id: plan.event_id,
            urgency,
            is_release,
            is_overdue: plan.deadline.is_some_and(|at| at <= now),
        }
    }

    /// Whether the later patches are still sent after `failed` did not succeed. Only a release past
    /// its deadline goes ahead without its conditions, or the Machine could stay held for ever.
    pub fn continues_after(&self, failed: &Patch, is_conflict: bool) -> bool {
        self.is_release && self.is_overdue && matches!(failed, Patch::Conditions(_)) && !is_conflict
    }
}
