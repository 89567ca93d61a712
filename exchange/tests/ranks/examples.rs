//! The examples, under real launchers and between real networks.

#[path = "../../examples/heat.rs"]
#[allow(dead_code)]
mod heat;
#[path = "../../examples/update_weights.rs"]
#[allow(dead_code)]
mod update_weights;

use std::path::PathBuf;

use tensorwire_exchange::Job;

use crate::launch::{Launch, as_rank, on_every_transport, skip};
use crate::namespaces::{Hosts, Namespace};

on_every_transport! {
    heat_equals_the_serial_result: 6,
}

fn heat_equals_the_serial_result(job: &Job) {
    heat::run(job).unwrap();
}

fn checkpoint() -> Option<PathBuf> {
    let path = std::env::var_os("TENSORWIRE_CHECKPOINT").map(PathBuf::from);
    path.or_else(|| skip("a safetensors checkpoint in TENSORWIRE_CHECKPOINT"))
}

fn there_and_back(job: &Job) {
    let ratio = update_weights::run(job, &checkpoint().unwrap()).unwrap();
    assert!(job.size() == 7 && (1.0..=1.02).contains(&ratio), "{ratio} times the minimum was sent");
}

#[test]
fn weights_cross_between_two_mpirun_jobs_on_tcp() {
    if let Some(options) = as_rank() {
        return there_and_back(&options.join().unwrap());
    }
    let (Some(_), Some(host)) = (checkpoint(), Namespace::new()) else { return };
    let mut launch = Launch::new();
    for (first, size) in [("0", 4), ("4", 3)] {
        launch.mpirun(&host, size, &[("TENSORWIRE_FIRST_RANK", first), ("TENSORWIRE_SIZE", "7")]);
    }
    launch.finish();
}

#[test]
#[cfg(feature = "mpi")]
fn weights_cross_on_mpi() {
    if checkpoint().is_some() {
        crate::launch::processes(crate::launch::Transport::Mpi, 7, there_and_back);
    }
}

#[test]
fn weights_cross_between_two_networks() {
    if let Some(options) = as_rank() {
        return there_and_back(&options.join().unwrap());
    }
    let (Some(_), Some(hosts)) = (checkpoint(), Hosts::new()) else { return };
    hosts.launch(7, |rank| rank / 4).finish();
}
