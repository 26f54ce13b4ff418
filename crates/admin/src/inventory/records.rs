//! Joins the journal's events, Machine records and decisions, and says which rows they changed.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bootbeacon_diagnosis::Rules;
use bootbeacon_journal::{Accepted, Record};
use bootbeacon_k8s::status_store::StatusStore;
use bootbeacon_planner::state::RemediationState;
use bootbeacon_schemas::record::{Content, Decision, MachineFacts, MachineRecord};

use super::guest::Reports;
use super::guests::Guests;
use super::lookup::Lookup;
use super::machine::Machine;
use super::rounds::Rounds;
use super::row::{Outlook, Row, RowId};
use super::shared::Shared;
use super::slots::{Slot, Slots};
use crate::query::next::Next;

/// The most history to keep, by [`Records::size`]. That is about 125,000 Machines with their guests.
/// The controller shares this process, so a long history must not exhaust its memory.
pub const MAX_SIZE: usize = 250_000;
/// What an ordinary guest weighs in a [`Load`](super::load::Load).
const BYTES_PER_UNIT: usize = 580;
/// Guests that match no Machine have an allowance of their own, which is 64 MB with [`MAX_SIZE`].
const UNMATCHED_BYTES_PER_UNIT: usize = 256;
/// A Machine has several guests only if its VM was made again, but its key can invent any number.
const MAX_GUESTS_PER_MACHINE: usize = 4;

pub struct Records {
    shared: Shared,
    machines: Slots<MachineSlot>,
    guests: Guests,
    max_unmatched_bytes: usize,
    by_uid: Lookup,
    /// A decision names its Machine. Only Machines that are not deleted are here.
    by_name: Lookup,
    /// By place.
    rounds: HashMap<u32, Rounds>,
    /// By Machine, from the controller's latest plans.
    planned: HashMap<Slot, Arc<Outlook>>,
    changed_machines: BTreeSet<Slot>,
    changed_pools: BTreeSet<u32>,
    row_count: RowId,
    free_rows: Vec<RowId>,
}

struct MachineSlot {
    machine: Machine,
    guests: Box<[Slot]>,
    row: RowId,
}

impl Default for Records {
    fn default() -> Self {
        Self::new(MAX_SIZE)
    }
}

impl Records {
    pub fn new(max_size: usize) -> Self {
        Self {
            shared: Shared::default(),
            machines: Slots::default(),
            guests: Guests::default(),
            max_unmatched_bytes: max_size.saturating_mul(UNMATCHED_BYTES_PER_UNIT),
            by_uid: Lookup::default(),
            by_name: Lookup::default(),
            rounds: HashMap::new(),
            planned: HashMap::new(),
            changed_machines: BTreeSet::new(),
            changed_pools: BTreeSet::new(),
            row_count: 0,
            free_rows: Vec::new(),
        }
    }

    pub fn add(&mut self, record: Record, rules: &Rules) {
        match record {
            Record::Event(event) => self.add_event(event, rules),
            Record::Stated(signed) => match signed.statement.content {
                Content::Life(record) => self.add_machine(record, MachineFacts::of(&signed.body)),
                Content::Decision(decision) => self.add_decision(&decision),
            },
            Record::Life(record) => self.add_machine(record, None),
            Record::Decision(decision) => self.add_decision(&decision),
            Record::Rejected(_) => {}
        }
        self.guests.trim(self.max_unmatched_bytes);
    }

    fn add_event(&mut self, accepted: Accepted, rules: &Rules) {
        let data = &accepted.event.data;
        let cluster = self.shared.place(&data.scope, None).id;
        let slot = self.guests.find_or_add(cluster, data.guest_id);
        self.guests.change(slot, |guest| {
            let shared = &mut self.shared;
            let reports = guest.reports.get_or_insert_with(|| Reports::new(&accepted, shared));
            reports.add(accepted, shared, rules);
            self.changed_machines.extend(guest.machine);
        });
    }

    pub fn add_machine(&mut self, record: MachineRecord, mut facts: Option<MachineFacts>) {
        let place = self.shared.place(&record.scope, record.pool.as_deref());
        let cluster = place.cluster;
        let guests = record.guests.iter().map(|id| self.guests.find_or_add(cluster, *id));
        let guests: BTreeSet<Slot> = guests.collect();
        let index = self.by_uid.get(cluster, &record.uid).unwrap_or_else(|| {
            let (name, facts) =
                (record.machine.as_str(), self.shared.facts(MachineFacts::default()));
            let machine = Machine::new(name.into(), place.clone(), facts, record.created_at.into());
            let row = self.new_row();
            let index = self.machines.insert(MachineSlot { machine, guests: Box::default(), row });
            self.by_uid.insert(cluster, &record.uid, index);
            self.by_name.insert(cluster, name, index);
            index
        });
        // Taken out, so that the other facts can be shared with the rest of the pool.
        let replaces = facts.as_mut().and_then(|it| it.replaces.take());
        if let Some(old) = replaces.and_then(|uid| self.by_uid.get(cluster, uid)) {
            self.link(old, index);
        }
        self.set_guests(index, guests);

        let machine = &mut self.machines[index].machine;
        machine.advance(record.joined_at.map(Into::into), record.deleted_at.map(Into::into));
        // An owner may adopt a Machine after it is created.
        if record.pool.is_some() {
            machine.place = place;
        }
        if let Some(facts) = facts {
            machine.facts = self.shared.facts(facts);
        }
        if machine.deleted.is_some() && self.by_name.get(cluster, &machine.name) == Some(index) {
            self.by_name.remove(self.by_name.key(cluster, &machine.name));
        }
        self.changed_machines.insert(index);
    }

    fn set_guests(&mut self, index: Slot, wanted: BTreeSet<Slot>) {
        for slot in std::mem::take(&mut self.machines[index].guests) {
            if !wanted.contains(&slot) {
                self.guests.change(slot, |guest| guest.machine = None);
            }
        }
        for &slot in &wanted {
            if let Some(other) = self.guests.get(slot).machine.filter(|it| *it != index) {
                let theirs = &mut self.machines[other].guests;
                *theirs = theirs.iter().copied().filter(|it| *it != slot).collect();
                self.changed_machines.insert(other);
            }
        }
        let mut kept = Vec::from_iter(wanted);
        kept.sort_by_key(|slot| Reverse(self.guests.get(*slot).rank()));
        for slot in kept.split_off(kept.len().min(MAX_GUESTS_PER_MACHINE)) {
            self.guests.forget(slot);
        }
        let name = &self.machines[index].machine.name;
        for &slot in &kept {
            self.guests.change(slot, |guest| {
                guest.machine = Some(index);
                // A host is usually named after its Machine, and the name is then stored once.
                if let Some(reports) = guest.reports.as_mut().filter(|it| it.hostname == *name) {
                    reports.hostname = name.clone();
                }
            });
        }
        self.machines[index].guests = kept.into();
    }

    fn link(&mut self, old: Slot, new: Slot) {
        let [old_name, new_name] = [old, new].map(|it| self.machines[it].machine.name.clone());
        self.machines[old].machine.succession().replaced_by = Some(new_name);
        self.machines[new].machine.succession().replaces = Some(old_name);
        self.changed_machines.extend([old, new]);
    }

    fn add_decision(&mut self, decision: &Decision) {
        let place = self.shared.place(&decision.scope, decision.pool.as_deref());
        if place.pool.is_some() {
            self.rounds.entry(place.id).or_default().add(decision);
            self.changed_pools.insert(place.id);
        }
        let name = decision.machine.as_deref();
        if let Some(index) = name.and_then(|name| self.by_name.get(place.cluster, name)) {
            self.machines[index].machine.add(decision, &mut self.shared);
            self.changed_machines.insert(index);
        }
    }

    /// With `None`, no controller runs here, and the journal's decisions say what happens next.
    pub fn set_plans(&mut self, store: Option<&StatusStore>) {
        let mut old = std::mem::take(&mut self.planned);
        for (scope, name, state, place) in store.into_iter().flat_map(StatusStore::unjoined) {
            let cluster = self.shared.cluster(scope);
            let Some(index) = cluster.and_then(|it| self.by_name.get(it, name)) else { continue };
            let Next { reason, message, at, .. } = state.into();
            let is_held = matches!(state, RemediationState::Held(_));
            let why = self.shared.explanation(reason, message);
            let outlook = self.shared.outlook(Outlook { is_held, why, until: at, place });
            if old.remove(&index).is_none_or(|it| it != outlook) {
                self.changed_machines.insert(index);
            }
            self.planned.insert(index, outlook);
        }
        self.changed_machines.extend(old.into_keys());
    }

    /// How many guests and Machines it has.
    pub fn len(&self) -> usize {
        self.guests.reporting() + self.machines.len()
    }

    /// A measure of its Machines' memory, in which an ordinary Machine and its guest are one each.
    /// Guests that match no Machine do not count, so that a flood of them pushes no Machine out.
    pub fn size(&self) -> usize {
        self.machines.len() + self.guests.matched_bytes() / BYTES_PER_UNIT
    }

    /// Gives `put` each row that has changed since the last call. `None` empties the row's slot.
    pub fn take_rows(&mut self, mut put: impl FnMut(RowId, Option<Row>)) {
        let (changed_guests, lost_rows) = self.guests.take_changes();
        self.free_rows.extend(lost_rows.into_iter().inspect(|id| put(*id, None)));
        for slot in changed_guests {
            let guest = self.guests.get(slot);
            let Some(reports) = guest.reports.as_ref().filter(|_| guest.machine.is_none()) else {
                self.free_rows.extend(guest.row.inspect(|id| put(*id, None)));
                self.guests.set_row(slot, None);
                continue;
            };
            let absent = Machine::absent(reports, &mut self.shared);
            let row = absent.row(Some(reports), None, &mut self.shared);
            let id = guest.row.unwrap_or_else(|| self.new_row());
            self.guests.set_row(slot, Some(id));
            put(id, Some(Row { is_machine: false, ..row }));
        }
        for index in std::mem::take(&mut self.changed_machines) {
            let MachineSlot { machine, guests, row } = &self.machines[index];
            let guest = guests.iter().map(|it| self.guests.get(*it)).max_by_key(|it| it.rank());
            let reports = guest.and_then(|it| it.reports.as_ref());
            put(*row, Some(machine.row(reports, self.planned.get(&index), &mut self.shared)));
        }
    }

    /// The rounds that have changed since the last call, by place.
    pub fn take_rounds(&mut self) -> impl Iterator<Item = (u32, Rounds)> {
        let changed = std::mem::take(&mut self.changed_pools);
        changed.into_iter().filter_map(|place| Some((place, self.rounds.get(&place)?.clone())))
    }

    fn new_row(&mut self) -> RowId {
        self.free_rows.pop().unwrap_or_else(|| {
            self.row_count += 1;
            self.row_count - 1
        })
    }
}
