//! Turns the journal's reports into Machine status, holds and releases.
//!
//! A kube-runtime `Controller` reconciles each Cluster separately, and all of them concurrently:
//!
//! ```text
//! triggers -> queue -> reconciler: memory -> plan -> writes ---+-> journal
//!                                                              +-> site_budget -> SiteLedger
//!                                                              +-> ledgers -> RemediationLedger
//!                                                              +-> machine_writer -> Machines
//! ```
//!
//! The planner decides what to write, and in which order. This crate does the reading and writing.

#![doc(hidden)]

mod autoscaler;
mod events;
mod failsafe;
mod guestinfo;
mod heartbeat;
mod impostors;
mod ledgers;
mod machine_writer;
mod memory;
mod permits;
mod policies;
mod problems;
mod queue;
mod reconciler;
mod records;
mod run;
mod shared_cache;
mod site_budget;
pub mod snapshot;
mod sources;
#[cfg(test)]
mod tests;
mod triggers;
pub mod uninstall;

pub use run::run;
pub use sources::{Settings, Signals};
