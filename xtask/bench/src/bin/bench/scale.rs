//! Whether cost follows the answer: what grows with the size of the store, and what holds up other work.

mod executor;
mod memory;
mod neighbours;
mod operations;
pub(crate) mod report;

use std::{path::Path, time::Duration};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use crate::{
    Args, Samples,
    contenders::{Contenders, Order},
    in_process::Server,
};

/// The CPU time of this thread, which leaves out the server's and whatever else the machine does.
pub(crate) fn thread_cpu() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)
}

pub(crate) fn measure_operations(args: &Args, samples: &mut Samples) -> Result<()> {
    for run in 0..args.runs {
        samples.record("small", run, operations::measure(args.pods)?)?;
        samples.record("large", run, operations::measure(10 * args.pods)?)?;
    }
    Ok(())
}

pub(crate) async fn measure(
    contenders: &Contenders,
    args: &Args,
    dir: &Path,
    samples: &mut Samples,
) -> Result<()> {
    let kubeconfig = dir.join("scale.kubeconfig");
    let server = Server::with_pods(args.seed, memory::CHANGING_PODS, &kubeconfig).await?;
    samples.record("stuck", 0, memory::stuck_subscribers(contenders, &server, &kubeconfig)?)?;
    for run in 0..args.runs {
        let order = Order { scenario: "partitions", ..Order::sync_pods(&kubeconfig) };
        samples.record("partitions", run, contenders.run("partitions", order)?)?;
        samples.record("partitions", run, contenders.run("heap", order)?)?;
        samples.record("entries", run, memory::many_entries_time_out(&server, &kubeconfig)?)?;
    }

    let server = Server::with_pods(args.seed, 10 * args.pods, &kubeconfig).await?;
    for run in 0..args.runs {
        samples.record("polls", run, tokio::task::block_in_place(|| executor::longest_polls(&server))?)?;
    }
    neighbours::measure(&server, args.runs, samples).await?;
    samples.record("emptied", 0, memory::after_deleting_all(contenders, &server, &kubeconfig)?)
}

/// The server alone takes about 9 GB for this.
pub(crate) async fn measure_million(
    contenders: &Contenders,
    args: &Args,
    dir: &Path,
    samples: &mut Samples,
) -> Result<()> {
    let kubeconfig = dir.join("scale.kubeconfig");
    let _server = Server::with_pods(args.seed, 50 * args.pods, &kubeconfig).await?;
    samples.record("million", 0, contenders.run("kubecache", Order::sync_pods(&kubeconfig))?)
}
