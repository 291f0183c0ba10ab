//! The `kubecache` command.

mod args;
#[cfg(feature = "demo")]
mod demo;
mod failure;
mod get;
mod interrupt;
mod offline;
mod output;
mod problems;
mod related;
mod serve;
mod session;
mod settle;
mod status_routes;
mod sync;
mod watch;

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use args::{Cli, Command};
use clap::{CommandFactory, Parser};
use failure::Failure;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    filter::{Targets, dynamic_filter_fn},
    prelude::*,
};

/// How long to wait for the runtime to shut down. That is needed to kill a hanging credential plugin, but
/// freeing every object is not worth waiting for.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

/// Turns logging off at shutdown. Tasks end in any order, so a request whose connection ended first would log
/// a spurious failure.
static IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

fn main() {
    let cli = Cli::try_parse().unwrap_or_else(|error| failure::of_usage(&error).exit());
    log_to_stderr(&cli);
    let runtime = tokio::runtime::Runtime::new().unwrap_or_else(|error| {
        Failure::general(format_args!(
            "cannot start threads ({error}); raise the limits on processes and open files"
        ))
        .exit()
    });
    let outcome = runtime.block_on(run(cli));
    IS_SHUTTING_DOWN.store(true, SeqCst);
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome.unwrap_or_else(|failure| failure.exit());
}

async fn run(Cli { command, common }: Cli) -> Result<(), Failure> {
    match command {
        Command::Sync(args) => sync::run(args, &common).await,
        Command::Get(args) if args.watch => interrupt::until_unwanted(get::run(args, &common)).await,
        Command::Get(args) => get::run(args, &common).await,
        Command::Watch(args) => interrupt::until_unwanted(watch::run(args, &common)).await,
        Command::Related(args) => related::run(args, &common).await,
        Command::Serve(args) => interrupt::until_interrupted(serve::run(args, &common)).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kubecache", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

fn log_to_stderr(cli: &Cli) {
    let level = [LevelFilter::WARN, LevelFilter::INFO]
        .get(usize::from(cli.common.verbose))
        .copied()
        .unwrap_or(LevelFilter::DEBUG);
    let mut targets = Targets::new().with_target("kubecache", level);
    if cli.common.verbose == 0 && !matches!(cli.command, Command::Watch(_) | Command::Serve(_)) {
        // These commands summarize their failures at the end, so the lister's warnings would repeat them.
        targets = targets.with_target("kubecache_lister", LevelFilter::ERROR);
    }
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let until_shutdown = dynamic_filter_fn(|_, _| !IS_SHUTTING_DOWN.load(SeqCst));
    tracing_subscriber::registry().with(lines).with(until_shutdown).with(targets).init();
}
