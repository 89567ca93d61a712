//! Every row of the benchmark.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::measure::Against::{self, BestPeer, Smaller};
use crate::measure::{Case, RAW, Row};
use crate::paths::{Route, reshard, structure};
use crate::systems::{System, Tensorwire};
use crate::workload::{
    LARGE, MEDIUM, MESSAGE, SMALL, TENFOLD_COUNT, TENFOLD_SIZE, Uniform, Workload,
};

const BARE: Against = Against::System(RAW);

pub(crate) fn all(quick: bool) -> Vec<Row> {
    let mut rows = vec![
        moving(LARGE, "tcp", Route::Tcp, BARE).titled("Send 16 MiB tensors over TCP"),
        moving(MEDIUM, "tcp", Route::Tcp, BARE).titled("Send 64 KiB tensors over TCP"),
        moving(LARGE, "tcp-async", Route::TcpAsync, BARE),
        moving(LARGE, "pipe", Route::Pipe, BARE).titled("Send 16 MiB tensors through a pipe"),
        moving(LARGE, "file-write", Route::FileWrite, BARE)
            .titled("Write 16 MiB tensors to a file"),
        moving(MEDIUM, "file-write", Route::FileWrite, BARE),
        moving(LARGE, "tcp-keep", Route::TcpKeep, BestPeer)
            .titled("Receive 16 MiB tensors into new memory"),
        moving(LARGE, "file-keep", Route::FileKeep, BestPeer)
            .titled("Load 16 MiB tensors into new memory"),
        moving(LARGE, "view", Route::View, BARE),
        moving(SMALL, "tcp", Route::TcpOwned, BestPeer).titled("Send 256-byte tensors over TCP"),
        moving(SMALL, "decode", Route::Decode, BestPeer).titled("Decode 256-byte tensors"),
        moving(SMALL, "encode", Route::Encode, BestPeer).titled("Encode 256-byte tensors"),
        moving(MESSAGE, "round-trip", Route::RoundTrip, BARE)
            .titled("Ask and answer with 1 KiB over TCP"),
    ];
    if !quick {
        if cfg!(target_os = "linux") {
            let row = moving(LARGE, "tcp-one-core", Route::TcpOneCore, BARE);
            rows.push(row.titled("Send 16 MiB tensors, both ends on one core"));
        }
        rows.extend(checkpoint());
    }
    rows.extend([
        tenfold(TENFOLD_SIZE, "tcp-tenfold-size", LARGE, Route::Tcp),
        tenfold(TENFOLD_COUNT, "tcp-tenfold-count", SMALL, Route::TcpOwned),
    ]);
    // Hurray's time grows with the square of the count, so a quick run takes a smaller one.
    if quick {
        rows.push(partition(20_000));
    } else {
        rows.extend([partition(10_000), partition(100_000)]);
    }
    rows.extend([
        Row::new("100000-members", "partition-tenfold", Smaller, || {
            let usual = structure::our_partition(10_000)?.smaller("10000-members", 0.1);
            Ok(vec![structure::our_partition(100_000)?, usual])
        }),
        open_one(if quick { 100_000 } else { 1_000_000 }),
        Row::new("16384-ranks", "plan", Smaller, || {
            Ok(vec![structure::plan(512)?, structure::plan(48)?.smaller("1536-ranks", 1.0)])
        }),
    ]);
    rows.push(
        Row::new("269MB", "two-ranks", BARE, reshard::pair::cases)
            .titled("Move a model between two ranks on one machine"),
    );
    #[cfg(feature = "mpi")]
    rows.extend(against_mpi());
    rows
}

#[cfg(feature = "mpi")]
fn against_mpi() -> [Row; 4] {
    use reshard::meshes::{MPI, Medium, cases};
    let row = |path, split, medium| {
        Row::new("269MB", path, Against::System(MPI), move || cases(split, medium))
    };
    [
        row("reshard-rows", "rows", Medium::Tcp),
        row("reshard-blocks", "blocks", Medium::Tcp),
        row("reshard-rows-shm", "rows", Medium::SharedMemory),
        row("reshard-blocks-shm", "blocks", Medium::SharedMemory),
    ]
}

fn moving(tensors: Uniform, path: &'static str, route: Route, against: Against) -> Row {
    Row::new(tensors.name, path, against, move || route.cases(tensors.make()?))
}

fn checkpoint() -> Vec<Row> {
    let Some(file) = std::env::var_os("TENSORWIRE_CHECKPOINT").map(PathBuf::from) else {
        eprintln!("no checkpoint rows: set TENSORWIRE_CHECKPOINT to a safetensors file for them");
        return Vec::new();
    };
    let row = |(path, route): (_, Route)| {
        let file = file.clone();
        Row::new("checkpoint", path, BestPeer, move || route.cases(Workload::checkpoint(&file)?))
    };
    [("tcp-keep", Route::TcpKeep), ("file-keep", Route::FileKeep)].map(row).into()
}

/// Our time for each byte, against that on the `usual` workload.
fn tenfold(large: Uniform, path: &'static str, usual: Uniform, route: Route) -> Row {
    let ours = move |tensors: Uniform| -> Result<Case> {
        Ok(route.cases_of(Tensorwire::prepare(&Arc::new(tensors.make()?))?)?.remove(0))
    };
    let share = (usual.bytes * usual.count) as f64 / (large.bytes * large.count) as f64;
    let cases = move || Ok(vec![ours(large)?, ours(usual)?.smaller(usual.name, share)]);
    Row::new(large.name, path, Smaller, cases)
}

fn partition(members: u64) -> Row {
    Row::new(format!("{members}-members"), "partition", BestPeer, move || {
        Ok(vec![structure::our_partition(members)?, structure::hurray_partition(members)?])
    })
}

fn open_one(count: usize) -> Row {
    Row::new(format!("{count}-tensors"), "open-one", BestPeer, move || structure::open_one(count))
}
