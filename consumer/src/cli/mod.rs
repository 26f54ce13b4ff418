//! The command line: a file for each command, and a few for what they share.

mod args;
mod backup;
mod binary_args;
mod bus_args;
mod completions;
mod diagnose;
mod doctor;
mod enroll;
mod examples;
mod explain;
mod guest_args;
mod history;
mod incidents;
mod inherit;
mod init;
mod keys;
mod kube_args;
mod listing;
mod logging;
mod logs;
mod object_args;
pub(crate) mod output;
mod policy_file;
mod quota_args;
#[cfg(test)]
mod reference;
mod renew;
mod replay;
mod requests;
mod serve;
mod simulate;
mod source;
mod stats;
mod status;
mod stream_args;
mod time_args;
mod trim;
mod unenroll;
mod uninstall;
mod vcenter_args;
mod webhook_args;

use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Reports why a Cluster API Machine failed to bootstrap, and limits how fast it is replaced.
#[derive(Parser)]
#[command(name = "bootbeacon", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Create the stream, the keys and, if given a kubeconfig, the CRDs. Safe to repeat
    Init(init::Args),
    /// Run the consumer, which stores guests' reports and holds and releases failed Machines
    Serve(Box<serve::Args>),
    /// Make a cluster's new Machines report: label it or, with a --publisher-* flag, patch its templates
    Enroll(Box<enroll::Args>),
    /// Remove the label from a Cluster, and the publisher from any of its templates that has it
    Unenroll(unenroll::Args),
    /// Check an installation, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Show whether each Machine bootstrapped, why not, and what happens to it next
    Status(status::Args),
    /// Show failures grouped by cause, and what sets the failed Machines apart
    Incidents(incidents::Args),
    /// Show reports, rejected messages and decisions, oldest first
    History(history::Args),
    /// Show success rates, causes and boot times, by cluster, pool, image or version
    Stats(stats::Args),
    /// Verify stored history. Can also show a past state, try another policy or rebuild a journal
    Replay(replay::Args),
    /// Remove expired messages from the stream and expired entries from the journal
    Trim(trim::Args),
    /// Copy the journal and the keys, while the consumer runs
    Backup(backup::Args),
    /// Find the cause of a failure in a bootstrap log
    Diagnose(diagnose::Args),
    /// Say what happened to a Machine, and what happens next
    Explain(explain::Args),
    /// Show the logs that a failed or stalled guest sent, even after its VM is gone
    Logs(logs::Args),
    /// Simulate a failure, to see how many VMs and how much time a policy would cost
    Simulate(Box<simulate::Args>),
    /// Stop releasing failed Machines for replacement, for a time. Held Machines stay held
    Pause(requests::PauseArgs),
    /// End a pause or a pool's backoff now, after you have fixed the cause
    Resume(requests::ResumeArgs),
    /// Keep a failed Machine's VM for a time, so that you can debug it
    Keep(requests::KeepArgs),
    /// Have a Machine replaced without waiting for its pool's backoff
    Release(requests::ReleaseArgs),
    /// List, rotate and revoke signing keys
    Keys(keys::Args),
    /// Renew the certificates that `init` made, if they are due. The chart runs this every hour
    Renew(renew::Args),
    /// Stop remediating, and remove bootbeacon's annotations and conditions from every Machine
    Uninstall(uninstall::Args),
    /// Watch a simulated fleet boot, fail and back off, on temporary local servers
    #[cfg(feature = "demo")]
    Demo {
        /// Keep the servers running until Ctrl-C, so that you can try kubectl and the other commands
        #[arg(long, env = "BOOTBEACON_KEEP")]
        keep: bool,
    },
    /// Print a shell completion script
    Completions(completions::Args),
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Init(args) => init::run(args).await,
            Self::Serve(args) => serve::run(*args).await,
            Self::Enroll(args) => enroll::run(*args).await,
            Self::Unenroll(args) => unenroll::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Incidents(args) => incidents::run(args).await,
            Self::History(args) => history::run(args).await,
            Self::Stats(args) => stats::run(args).await,
            Self::Replay(args) => replay::run(args).await,
            Self::Trim(args) => trim::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Diagnose(args) => diagnose::run(args),
            Self::Explain(args) => explain::run(args).await,
            Self::Logs(args) => logs::run(args).await,
            Self::Simulate(args) => simulate::run(*args),
            Self::Pause(args) => requests::pause(args).await,
            Self::Resume(args) => requests::resume(args).await,
            Self::Keep(args) => requests::keep(args).await,
            Self::Release(args) => requests::release(args).await,
            Self::Keys(args) => keys::run(args).await,
            Self::Renew(args) => renew::run(args).await,
            Self::Uninstall(args) => uninstall::run(args).await,
            #[cfg(feature = "demo")]
            Self::Demo { keep } => crate::demo::run(keep).await,
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// An argument error that clap cannot detect, or that clap would report by printing a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

/// If the binary is named `kubectl-bootbeacon`, it is a kubectl plugin, and its help says so.
fn definition() -> clap::Command {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).ends_with("kubectl-bootbeacon");
    let name = if is_plugin { "kubectl bootbeacon" } else { "bootbeacon" };
    examples::add(Cli::command().bin_name(name), name)
}

/// The allocator keeps memory for each thread, so a thread for every core of a large node would add to
/// the consumer's memory. Four leave one thread free while the controller plans three clusters.
const MAX_WORKER_THREADS: usize = 4;

/// Exits 0 on success, 1 on failure and 2 on a usage error.
pub fn main() -> ExitCode {
    let cli =
        Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit());
    cli.logging.install(matches!(cli.command, Command::Serve(_)));
    bootbeacon_bus::tls::install();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = runtime.worker_threads(cores.min(MAX_WORKER_THREADS)).enable_all().build();
    match runtime
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(cli.command.run()))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", bootbeacon_schemas::text::printable(&format!("{error:#}")));
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

/// A closed pipe is normal, for example when the output is piped to `head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_its_variable() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        for command in cli.get_subcommands().chain([&cli]) {
            for (flag, arg) in command.get_arguments().filter_map(|a| Some((a.get_long()?, a))) {
                let expected = format!("BOOTBEACON_{}", flag.to_uppercase().replace('-', "_"));
                assert_eq!(
                    arg.get_env(),
                    Some(expected.as_ref()),
                    "{} --{flag}",
                    command.get_name()
                );
            }
        }
    }
}
