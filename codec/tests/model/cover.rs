//! A partition's exact cover, against counting the holders of every element.

use std::ops::Range;

use fastrand::Rng;

use crate::*;

type Cuboid = Vec<Range<u64>>;

/// Cuts `whole` in two, or into a pinwheel of five that no straight cut divides.
fn cut(rng: &mut Rng, whole: Cuboid, depth: u32, pinwheels: &mut u32) -> Vec<Cuboid> {
    if depth == 0 || whole.is_empty() {
        return vec![whole];
    }
    let (p, q) = (rng.usize(..whole.len()), rng.usize(..whole.len()));
    let (x, y) = (whole[p].clone(), whole[q].clone());
    let with = |y: Range<u64>, x: Range<u64>| {
        let mut part = whole.clone();
        (part[q], part[p]) = (y, x);
        part
    };
    let parts = if p != q && x.end - x.start > 2 && y.end - y.start > 2 {
        *pinwheels += 1;
        let (x1, y1) = (rng.u64(x.start + 1..x.end - 1), rng.u64(y.start + 1..y.end - 1));
        let (x2, y2) = (rng.u64(x1 + 1..x.end), rng.u64(y1 + 1..y.end));
        vec![
            with(y.start..y1, x.start..x2),
            with(y.start..y2, x2..x.end),
            with(y2..y.end, x1..x.end),
            with(y1..y.end, x.start..x1),
            with(y1..y2, x1..x2),
        ]
    } else {
        let middle = rng.u64(x.start..=x.end);
        vec![with(y.clone(), x.start..middle), with(y, middle..x.end)]
    };
    parts.into_iter().flat_map(|part| cut(rng, part, depth - 1, pinwheels)).collect()
}

/// Drops, repeats, moves or resizes one member, within `shape`.
fn spoil(rng: &mut Rng, shape: &[u64], parts: &mut Vec<Cuboid>) {
    let member = rng.usize(..parts.len());
    let choice = rng.u8(..if shape.is_empty() { 2 } else { 5 });
    match choice {
        0 => drop(parts.remove(member)),
        1 => parts.push(parts[member].clone()),
        _ => {
            let axis = rng.usize(..shape.len());
            let side = &mut parts[member][axis];
            let len = if choice == 2 { rng.u64(..=shape[axis]) } else { side.end - side.start };
            let start = rng.u64(..=shape[axis] - len);
            *side = start..start + len;
        }
    }
}

fn validate(shape: &[u64], parts: &[Cuboid]) -> Option<String> {
    let members = parts.iter().map(|part| {
        let (origin, shape): (Vec<_>, Vec<_>) =
            part.iter().map(|s| (s.start, s.end - s.start)).unzip();
        at(&origin, broadcast(DType::UInt8, &shape, &[0]))
    });
    let error = Composite::new(Rule::Partition(spec(DType::UInt8, shape)), members).err()?;
    assert_eq!(error.kind(), ErrorKind::Invalid);
    Some(error.message().into())
}

fn brute_force(shape: &[u64], parts: &[Cuboid]) -> Option<String> {
    let holds = |member: usize, element: &[u64]| {
        parts[member].iter().zip(element).all(|(s, x)| s.contains(x))
    };
    coordinates(shape).into_iter().find_map(|element| {
        match (0..parts.len()).filter(|&member| holds(member, &element)).collect::<Vec<_>>()[..] {
            [_] => None,
            [a, b, ..] => Some(format!(
                "overlap in a partition: members {a} and {b} both hold element {element:?}"
            )),
            [] => {
                let steps = || (0..shape.len()).flat_map(|axis| [(axis, -1), (axis, 1)]);
                let touches = |&member: &usize| {
                    steps().any(|(axis, step)| {
                        let mut next = element.clone();
                        next[axis] = next[axis].wrapping_add_signed(step);
                        holds(member, &next)
                    })
                };
                let beside: Vec<_> = (0..parts.len()).filter(touches).take(8).collect();
                Some(format!(
                    "gap in a partition: no member holds element {element:?}, next to members {beside:?}"
                ))
            }
        }
    })
}

#[test]
fn random_covers_pass_and_a_fault_is_found_where_brute_force_finds_it() {
    let (mut pinwheels, mut gaps, mut overlaps) = (0, 0, 0);
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let rank = rng.choice([0, 1, 2, 2, 2, 3, 3, 4]).unwrap();
        let shape: Vec<_> = (0..rank).map(|_| rng.u64(1..[1, 30, 14, 8, 5][rank])).collect();
        let mut parts = cut(rng, shape.iter().map(|&n| 0..n).collect(), 3, &mut pinwheels);
        rng.shuffle(&mut parts);
        assert_eq!(
            (validate(&shape, &parts), brute_force(&shape, &parts)),
            (None, None),
            "seed {seed}"
        );
        spoil(rng, &shape, &mut parts);
        let fault = validate(&shape, &parts);
        assert_eq!(fault, brute_force(&shape, &parts), "seed {seed}");
        gaps += u32::from(fault.as_ref().is_some_and(|fault| fault.starts_with("gap")));
        overlaps += u32::from(fault.is_some_and(|fault| fault.starts_with("overlap")));
    }
    assert!(pinwheels.min(gaps).min(overlaps) > 100, "{pinwheels} {gaps} {overlaps}");
}

#[test]
fn one_element_is_found_in_a_vast_shape() {
    const N: u64 = 1 << 31;
    let parts = [vec![0..N - 1, 0..N], vec![N - 1..N, 0..77], vec![N - 1..N, 78..N]];
    let fault = validate(&[N, N], &parts).unwrap();
    assert!(fault.contains("[2147483647, 77], next to members [0, 1, 2]"), "{fault}");
}
