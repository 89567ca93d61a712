//! Worked cases, refusals, and seeded properties checked against brute force.

mod arrays;
mod halos;
mod layouts;
mod plans;
mod shapes;
mod tables;
mod topologies;

use std::fmt::Debug;

use proptest::test_runner::{Config, RngSeed};
use tensorwire_mesh::{DistArray, Error, ErrorKind, MeshShape, Placement, Region, Span};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
fn refusal<T: Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}

fn mesh(text: &str) -> MeshShape {
    text.parse().unwrap()
}

fn placed(shape: &[u64], mesh: &MeshShape, placements: &str) -> DistArray {
    DistArray::new(shape, mesh, &Placement::parse_list(placements).unwrap()).unwrap()
}

fn solid(offset: &[u64], shape: &[u64]) -> Region {
    Region::new(offset, shape).unwrap()
}

fn span(start: u64, stop: u64, step: u64) -> Span {
    Span::new(start..stop, step).unwrap()
}

/// The coordinates of a region's elements, in row-major order.
fn elements(region: &Region) -> Vec<Vec<u64>> {
    region.spans().iter().fold(vec![Vec::new()], |prefixes, span| {
        let indices = || (span.start()..span.stop()).step_by(span.step() as usize);
        prefixes.iter().flat_map(|p| indices().map(move |i| [&p[..], &[i]].concat())).collect()
    })
}
