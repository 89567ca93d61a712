//! Checks the tables recorded from Open MPI, PyTorch and NumPy: those in `testdata/oracles/`, or in
//! the folder that `TENSORWIRE_ORACLES` names. Each table's `about` field says how to read it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tensorwire_mesh::{
    Adjacency, Cart, DistArray, DistGraph, EdgeList, Error, ErrorKind, Graph, MeshShape, Placement,
    Plan, Region, Span, Topology, dims_create,
};

fn cases(table: &str) -> Vec<Value> {
    // Cargo runs tests in the crate's folder, but a relative path means the repository's root.
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folder = std::env::var_os("TENSORWIRE_ORACLES");
    let path = root.join(folder.map_or("testdata/oracles".into(), PathBuf::from)).join(table);
    let text = std::fs::read(&path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    let mut table: Value = serde_json::from_slice(&text).unwrap();
    let cases: Vec<Value> = serde_json::from_value(table["cases"].take()).unwrap();
    assert!(!cases.is_empty(), "{} has no cases", path.display());
    cases
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn signed(value: &Value) -> Vec<i64> {
    items(value).map(|n| n.as_i64().unwrap()).collect()
}

fn lengths(value: &Value) -> Vec<u64> {
    items(value).map(|n| n.as_u64().unwrap()).collect()
}

/// A negative rank wraps to one that is far too large, and must be refused as such.
fn ranks(value: &Value) -> Vec<usize> {
    signed(value).into_iter().map(|n| n as usize).collect()
}

fn flags(value: &Value) -> Vec<bool> {
    items(value).map(|flag| flag.as_bool().unwrap()).collect()
}

fn mesh(extents: &[usize]) -> MeshShape {
    MeshShape::new(extents.iter().enumerate().map(|(dim, &n)| (format!("d{dim}"), n))).unwrap()
}

#[test]
fn cart() {
    for case in cases("cart.json") {
        let cart = Cart::new(&ranks(&case["dims"]), &flags(&case["periods"])).unwrap();
        assert_eq!(cart.size(), items(&case["ranks"]).count(), "{cart:?}");
        for (rank, expected) in items(&case["ranks"]).enumerate() {
            let shift = |dim, by| cart.shift(rank, dim, by).unwrap();
            let shifts = |dim| signed(&case["disps"]).iter().map(|&by| shift(dim, by)).collect();
            let shifts: Vec<Vec<_>> = (0..cart.dims().len()).map(shifts).collect();
            let slots = cart.neighborhood(rank).unwrap();
            let senders: Vec<_> = slots.sources().iter().map(|s| s.map(|s| s.rank())).collect();
            let coords = cart.coords(rank).unwrap();
            let found = json!({"coords": coords, "shift": shifts, "neighbors": senders});
            assert_eq!(&found, expected, "rank {rank} of {cart:?}");
            assert_eq!(cart.neighbors(rank).unwrap(), senders);
            assert_eq!(cart.rank(&signed(&expected["coords"])), Ok(rank));
        }
        for lookup in items(&case["cart_rank"]) {
            let found = cart.rank(&signed(&lookup["coords"])).ok();
            assert_eq!(json!(found), lookup["rank"], "{lookup} in {cart:?}");
        }
        for expected in items(&case["cart_sub"]) {
            let mut groups = BTreeMap::new();
            for rank in 0..cart.size() {
                let sub = cart.sub(rank, &flags(&expected["remain"])).unwrap();
                let found = json!([sub.cart().dims(), sub.cart().periods(), sub.rank()]);
                let wanted = [&expected["dims"], &expected["periods"], &expected["new_rank"][rank]];
                assert_eq!(found, json!(wanted), "rank {rank} of {cart:?}");
                let members: Vec<_> = sub.parent_ranks().collect();
                assert_eq!(members[sub.rank()], rank);
                assert_eq!(*groups.entry(members[0]).or_insert(members.clone()), members);
            }
            assert_eq!(json!(Vec::from_iter(groups.values())), expected["groups"], "{cart:?}");
        }
    }
}

#[test]
fn balanced_dims() {
    for case in cases("dims_create.json") {
        let found = dims_create(case["nodes"].as_i64().unwrap(), &signed(&case["dims"]));
        assert_eq!(found.is_err(), case["invalid"] == true, "{case}");
        assert_eq!(json!(found.ok()), case["best"], "{case}");
    }
}

fn adjacency(input: &Value) -> Adjacency {
    let own = Adjacency::new(&ranks(&input["sources"]), &ranks(&input["destinations"]));
    match &input["source_weights"] {
        Value::Null => own,
        weights => own.with_weights(&signed(weights), &signed(&input["dest_weights"])),
    }
}

fn edge_list(input: &Value) -> EdgeList {
    let field = |name| ranks(&input[name]);
    let list = EdgeList::new(&field("sources"), &field("degrees"), &field("destinations"));
    match &input["weights"] {
        Value::Null => list,
        weights => list.with_weights(&signed(weights)),
    }
}

/// Each rank's neighbours, in the table's form.
fn neighbors(case: &Value) -> Result<Vec<Value>, Error> {
    let graph = match case["kind"].as_str().unwrap() {
        "graph" => {
            let graph = Graph::new(&ranks(&case["index"]), &ranks(&case["edges"]))?;
            return (0..graph.size()).map(|rank| Ok(json!(graph.neighbors(rank)?))).collect();
        }
        "dist_adjacent" => DistGraph::adjacent(items(&case["input"]).map(adjacency).collect())?,
        "dist_general" => {
            DistGraph::general(&Vec::from_iter(items(&case["input"]).map(edge_list)))?
        }
        kind => panic!("unknown kind {kind}"),
    };
    let describe = |own: &Adjacency| {
        json!({
            "in": own.sources(), "in_weights": own.source_weights(),
            "out": own.destinations(), "out_weights": own.destination_weights(),
        })
    };
    (0..graph.size()).map(|rank| graph.neighbors(rank).map(describe)).collect()
}

#[test]
fn graphs() {
    for case in cases("graph.json") {
        let expected = match case["refuse"].as_str() {
            None => Ok(case.get("ranks").unwrap_or(&case["neighbors"]).clone()),
            Some("bad_rank") => Err(ErrorKind::BadRank),
            Some("negative_weight") => Err(ErrorKind::NegativeWeight),
            Some("unmatched_edge") => Err(ErrorKind::UnmatchedEdge),
            Some(fault) => panic!("unknown fault {fault}"),
        };
        assert_eq!(neighbors(&case).map(Value::from).map_err(|e| e.kind()), expected, "{case}");
    }
}

#[test]
fn placements() {
    for case in cases("placements.json") {
        let placement = |p: &Value| match p[0].as_str().unwrap() {
            "shard" => Placement::Shard(p[1].as_u64().unwrap() as usize),
            other => other.parse().unwrap(),
        };
        let placements: Vec<_> = items(&case["placements"]).map(placement).collect();
        let mesh = mesh(&ranks(&case["mesh"]));
        let array = DistArray::new(&lengths(&case["shape"]), &mesh, &placements).unwrap();
        assert_eq!(mesh.size(), items(&case["ranks"]).count());
        for (rank, expected) in items(&case["ranks"]).enumerate() {
            let [tile]: [Region; 1] = array.tiles(rank).try_into().unwrap();
            assert_eq!(tile.shape(), lengths(&expected["shape"]), "rank {rank} of {case}");
            if !tile.is_empty() {
                assert_eq!(tile.offset(), lengths(&expected["offset"]), "rank {rank} of {case}");
            }
        }
    }
}

fn view(side: &Value) -> DistArray {
    let mesh = mesh(&[side["ranks"].as_u64().unwrap() as usize]);
    let array = DistArray::new(&lengths(&side["shape"]), &mesh, &[Placement::Shard(0)]).unwrap();
    items(&side["slices"]).fold(array, |view, slicing| {
        let spans = items(slicing).map(lengths).map(|s| Span::new(s[0]..s[1], s[2]).unwrap());
        view.slice(&spans.collect::<Vec<_>>()).unwrap()
    })
}

#[test]
fn strided_assign() {
    for case in cases("strided_assign.json") {
        let (source, destination) = (view(&case["src"]), view(&case["dst"]));
        let plan = Plan::new(&source, &destination);
        if case["invalid"] == true {
            assert_eq!(plan.unwrap_err().kind(), ErrorKind::Mismatch, "{case}");
            continue;
        }
        let plan = plan.unwrap();
        assert_eq!(source.shape(), lengths(&case["view_shape"]), "{case}");

        let flat = |region: &Region, array: &DistArray| -> Vec<u64> {
            region.runs(array.array_shape()).unwrap().flatten().collect()
        };
        let all = plan.transfers();
        let found = all.iter().map(|t| {
            json!({
                "from": t.sender(), "to": t.receiver(),
                "src": flat(t.source().global(), &source),
                "dst": flat(t.destination().global(), &destination),
            })
        });
        assert_eq!(Value::from_iter(found), case["transfers"], "{case}");

        // That list is the receivers' side of the plan. The senders must see the same.
        for rank in source.ranks() {
            let sends = all.iter().filter(|t| t.sender() == rank && t.receiver() != rank);
            assert!(plan.for_rank(rank).sends().iter().eq(sends), "rank {rank} of {case}");
        }
    }
}
