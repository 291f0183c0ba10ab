//! Scenarios that cross crates. Those marked `ignore` need the API server of `cargo xtask test`.

mod access;
mod adapters;
mod building;
mod config;
mod consistency;
mod continuity;
mod controller;
mod deleted;
mod election;
mod faults;
mod gaps;
mod isolation;
mod kinds;
mod kubeconfig;
mod labelled;
mod logs;
mod metrics;
mod on_demand;
mod own_writes;
mod protocol;
mod queries;
mod reading;
mod real_access;
mod real_credentials;
mod real_discovery;
mod real_ecosystem;
mod real_faults;
mod real_fields;
mod real_isolation;
mod real_kinds;
mod real_links;
mod real_relations;
mod real_restricted;
mod real_state_file;
mod real_tables;
mod relations;
mod relations_model;
mod restricted;
mod restricted_model;
mod revisions;
mod secrecy;
mod serving;
mod shards;
mod state_file;
mod state_file_format;
mod support;
mod tables;
mod tables_model;
mod unusual_replies;
mod writing;

#[test]
fn three_hundred_simulations_keep_every_promise() {
    (0..300)
        .for_each(|seed| kubecache_tests::simulation::run(seed).unwrap_or_else(|error| panic!("{error}")));
}
