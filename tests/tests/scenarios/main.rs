//! Scenarios that cross crates. Those marked `ignore` need the API server of `cargo xtask test`.

mod access;
mod adapters;
mod building;
mod config;
mod faults;
mod kubeconfig;
mod metrics;
mod on_demand;
mod protocol;
mod reading;
mod real_access;
mod real_ecosystem;
mod real_faults;
mod real_kinds;
mod revisions;
mod secrecy;
mod support;

#[test]
fn three_hundred_simulations_keep_every_promise() {
    (0..300)
        .for_each(|seed| kubecache_tests::simulation::run(seed).unwrap_or_else(|error| panic!("{error}")));
}
