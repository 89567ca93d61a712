//! One of everything that Hurray can say.

use hurray_core::ElementType as T;
use hurray_core::LayoutDescriptor as L;
use hurray_core::QuantizationDescriptor as Q;
use hurray_core::layout::*;
use hurray_core::*;

use crate::support::{Stored, floats, ints, longs, ramp};

pub(crate) fn tensor(element: T, shape: &[u64], layout: L, buffers: &[Vec<u8>]) -> Stored {
    let handle = |buffer: &Vec<u8>| {
        BufferHandle::new(buffer.len() as u64, 64, DeviceTag::Cpu, SyncMode::ProducerSynced)
            .unwrap()
    };
    let (shape, handles) = (Shape::new(shape).unwrap(), buffers.iter().map(handle).collect());
    let descriptor =
        TensorDescriptor::new(1, 0, element, shape, 0, layout, handles, None, None, None, None);
    (descriptor.unwrap(), buffers.to_vec())
}

pub(crate) fn with(mut stored: Stored, change: impl FnOnce(&mut TensorDescriptor)) -> Stored {
    change(&mut stored.0);
    stored
}

/// A row-major `uint8` tensor that counts up.
pub(crate) fn bytes(shape: &[u64]) -> Stored {
    tensor(T::Uint8, shape, L::RowMajor, &[ramp(shape.iter().product::<u64>() as usize)])
}

pub(crate) fn quantized(stored: Stored, scheme: Q) -> Stored {
    with(stored, |descriptor| descriptor.quantization = Some(scheme.encode_to_vec()))
}

pub(crate) fn shard(stored: Stored, parent: &[u64], offset: &[u64]) -> Stored {
    with(stored, |d| d.shard = Some(ShardDescriptor::new(parent.into(), offset.into()).unwrap()))
}

pub(crate) fn role(stored: Stored, role: MemberRole) -> Stored {
    with(stored, |d| d.composite_member = Some(CompositeMemberDescriptor::new(role)))
}

pub(crate) fn head(element: T, shape: &[u64], rule: CompositionRule, members: u32) -> Stored {
    tensor(element, shape, L::Composite(CompositeLayout::new(rule, members).unwrap()), &[])
}

pub(crate) fn strided(strides: &[i64]) -> L {
    L::Strided(StridedLayout::new(strides.into()))
}

pub(crate) fn tiles(shape: &[u64], outer: u8, inner: u8) -> TiledLayout {
    TiledLayout::new(shape.into(), outer, inner, None, None, None).unwrap()
}

pub(crate) fn tiled(tiles: TiledLayout) -> L {
    L::Tiled(Box::new(tiles))
}

pub(crate) fn morton(bits: &[u32]) -> L {
    L::Morton(MortonLayout::new(bits.into()).unwrap())
}

pub(crate) fn hilbert(order: u32, rank: u32) -> L {
    L::Hilbert(HilbertLayout::new(order, rank).unwrap())
}

/// `uint8 [2, 3]` with the entries 7, 8 and 9.
pub(crate) fn coo(tuples: [u64; 6], is_sorted: bool) -> Stored {
    tensor(T::Uint8, &[2, 3], L::Coo(CooLayout::new(3, is_sorted)), &[vec![7, 8, 9], longs(tuples)])
}

pub(crate) fn csr(columns: [u64; 3], pointers: [u64; 3]) -> Stored {
    let buffers = [vec![7, 8, 9], longs(columns), longs(pointers)];
    tensor(T::Uint8, &[2, 3], L::Csr(CsrLayout::new(3)), &buffers)
}

pub(crate) fn csc() -> Stored {
    let buffers = [vec![7, 8, 9], longs([1, 0, 1]), longs([0, 1, 2, 3])];
    tensor(T::Uint8, &[2, 3], L::Csc(CscLayout::new(3)), &buffers)
}

/// A tree with the leaves (0, 0, 1), (0, 2, 3), (1, 1, 0) and (1, 1, 2), in the order of its levels.
pub(crate) fn csf(shape: &[u64], order: &[u32]) -> Stored {
    let levels: [&[u64]; 6] =
        [&[0, 2], &[0, 1], &[0, 2, 3], &[0, 2, 1], &[0, 1, 2, 4], &[1, 3, 0, 2]];
    let mut buffers = vec![vec![1, 2, 3, 4]];
    buffers.extend(levels.map(|level| longs(level.iter().copied())));
    tensor(T::Uint8, shape, L::Csf(CsfLayout::new(4, order.into())), &buffers)
}

/// Four pages of four tokens of one byte.
pub(crate) fn paged(tokens: u64, table: &[i32], pointers: &[i32]) -> Stored {
    let sequences = pointers.len() as u32 - 1;
    let layout =
        BlockPagedLayout::new(4, 4, 0, sequences, KvRole::Value, Some(3), BlockTableIndexType::U32);
    let buffers = [ramp(16), ints(table.iter().copied()), ints(pointers.iter().copied())];
    tensor(T::Uint8, &[tokens, 1, 1], L::BlockPaged(layout), &buffers)
}

pub(crate) fn per_tensor(scale: f32, zero: i32) -> Q {
    Q::PerTensorAffine(PerTensorAffine::new(scale, zero).unwrap())
}

/// `int8` that counts up, with the scales 1, 2, 3… and the zero points 0, 10, 20….
pub(crate) fn affine(shape: &[u64], layout: L, len: usize, parameters: i32, scheme: Q) -> Stored {
    let scales = floats((1..=parameters).map(|scale| scale as f32));
    let buffers = [ramp(len), scales, ints((0..parameters).map(|zero| zero * 10))];
    quantized(tensor(T::Int8, shape, layout, &buffers), scheme)
}

pub(crate) fn per_channel(axis: u32, scales: u32, zeros: u32) -> Q {
    Q::PerChannelAffine(PerChannelAffine::new_asymmetric(axis, scales, zeros).unwrap())
}

pub(crate) fn per_block(axis: u32, len: u32) -> Q {
    Q::PerBlockAffine(PerBlockAffine::new_asymmetric(axis, len, 1, 2, T::Float32).unwrap())
}

/// The codes 0 to 15, in two blocks with the scales 1 and 2.
pub(crate) fn nf4() -> Stored {
    let codes = (0..8).map(|pair| 0x10 + pair * 0x22).collect();
    let stored = tensor(T::Uint4, &[16], L::RowMajor, &[codes, floats([1.0, 2.0])]);
    quantized(stored, Q::Nf4(Nf4::new(0, 8, 1).unwrap()))
}

/// Two blocks of 32, with the scales 4 and ½.
pub(crate) fn mx(element: T, byte: u8) -> Stored {
    let values = vec![byte; buffer_size_bytes(element, 64) as usize];
    let stored = tensor(element, &[64], L::RowMajor, &[values, vec![129, 126]]);
    quantized(stored, Q::Mxfp(Mxfp::new(0, 32, 1).unwrap()))
}

fn private_type(bits: u32, packing: u8, len: usize) -> Stored {
    with(tensor(T::Uint8, &[4], L::RowMajor, &[ramp(len)]), |d| {
        d.element_type = T::Extension(0xf3);
        let details =
            ExtensionTypeDescriptor::new(bits, packing, true, false, 1, 2, 1, 3, true, false);
        d.extension_type = Some(details.unwrap());
    })
}

fn annotated() -> Stored {
    with(shard(csr([1, 0, 2], [0, 1, 3]), &[9, 9], &[4, 5]), |d| {
        let on_gpu = |at: usize, alignment, sync| {
            let len = d.buffers[at].byte_size();
            BufferHandle::with_memory_class(
                len,
                alignment,
                DeviceTag::Cuda,
                sync,
                MemoryClass::Unified,
            )
            .unwrap()
        };
        d.buffers = vec![
            on_gpu(0, 4096, SyncMode::Event),
            on_gpu(1, 64, SyncMode::Event),
            on_gpu(2, 64, SyncMode::ConsumerStream),
        ];
        d.statistics = Some(Statistics {
            computed_mask: StatisticsMask(0x3f),
            nnz: 3,
            sparsity_ratio: 0.5,
            value_min: -0.0,
            value_max: 9.0,
            value_abs_max: 9.5,
            value_mean: f64::NAN,
            value_stddev: 1.25,
            nm_n: 2,
            nm_m: 4,
            has_nan: true,
            has_inf: false,
        });
    })
}

/// Each tensor's name, the name of the layout that it gets, and whether it is quantized for us.
pub(crate) fn tensors() -> Vec<(&'static str, &'static str, bool, Stored)> {
    let u8s = |shape: &[u64], layout, len| tensor(T::Uint8, shape, layout, &[ramp(len)]);
    let at = |offset, stored| with(stored, |d| d.byte_offset = offset);
    let nested =
        TiledLayout::new(vec![4, 4], 2, 4, None, None, Some(Box::new(tiles(&[2, 2], 1, 2))));
    let private =
        L::PrivateExtension(PrivateExtensionLayout::new(0xf1, 77, vec![1, 2, 3]).unwrap());
    let symmetric = Q::PerBlockAffine(PerBlockAffine::new_symmetric(1, 2, 1, T::Float16).unwrap());
    let symmetric =
        quantized(tensor(T::Int4, &[2, 4], L::RowMajor, &[ramp(4), ramp(8)]), symmetric);
    let wide = BlockPagedLayout::new(2, 1, 0, 1, KvRole::Fused, None, BlockTableIndexType::U64);
    let wide =
        tensor(T::Int4, &[2, 1, 3], L::BlockPaged(wide), &[ramp(3), longs([0]), longs([0, 1])]);
    let (descriptor, mut buffers) = paged(8, &[2, 0], &[0, 2]);
    buffers.push(floats([1.0; 16]));
    let slots = Q::PerBlockAffine(PerBlockAffine::new_symmetric(0, 4, 3, T::Float32).unwrap());
    let slots = quantized(tensor(T::Uint8, &[8, 1, 1], descriptor.layout, &buffers), slots);
    let no_entries = tensor(T::Int8, &[3], L::Coo(CooLayout::new(0, true)), &[vec![], vec![]]);
    vec![
        ("scalar", "row-major", false, bytes(&[])),
        (
            "empty",
            "row-major",
            false,
            with(bytes(&[0, 4]), |d| d.buffers[0] = BufferHandle::empty(DeviceTag::Cpu)),
        ),
        ("columns", "column-major", false, u8s(&[2, 3], L::ColMajor, 6)),
        ("byte offset", "strided", false, at(2, u8s(&[2, 3], L::ColMajor, 9))),
        ("scalar at an offset", "strided", false, at(2, u8s(&[], L::RowMajor, 3))),
        (
            "offset inside an element",
            "hurray",
            false,
            at(1, tensor(T::Int16, &[2], L::RowMajor, &[ramp(5)])),
        ),
        ("reversed", "strided", false, at(2, u8s(&[2, 3], strided(&[3, -1]), 6))),
        (
            "strided nibbles",
            "strided",
            false,
            at(1, tensor(T::Uint4, &[3], strided(&[2]), &[ramp(4)])),
        ),
        ("tail bits", "hurray", false, tensor(T::Bool, &[10], L::RowMajor, &[vec![0xab, 0xab]])),
        ("spare buffer", "hurray", false, tensor(T::Uint8, &[2], L::RowMajor, &[ramp(2), ramp(5)])),
        ("dynamic", "row-major", false, u8s(&[DYNAMIC, 3], L::RowMajor, 6)),
        ("twice dynamic", "hurray", false, u8s(&[DYNAMIC, DYNAMIC], L::RowMajor, 6)),
        ("private nibbles", "row-major", false, private_type(4, 2, 2)),
        ("private 24 bits", "row-major", false, private_type(24, 1, 12)),
        ("newer version", "row-major", false, with(bytes(&[2]), |d| d.version_minor = 3)),
        ("lone role", "row-major", false, role(bytes(&[2]), MemberRole::Base)),
        ("annotated", "csr", false, annotated()),
        ("tiled", "hurray", false, u8s(&[3, 3], tiled(tiles(&[2, 2], 1, 1)), 16)),
        ("nested tiles", "hurray", false, u8s(&[8, 8], tiled(nested.unwrap()), 64)),
        ("morton", "hurray", false, u8s(&[4, 4], morton(&[2, 2]), 16)),
        ("hilbert", "hurray", false, u8s(&[4, 4], hilbert(2, 2), 16)),
        ("csf", "hurray", false, csf(&[2, 3, 4], &[0, 1, 2])),
        (
            "private layout",
            "hurray",
            false,
            tensor(T::Int8, &[5], private, &[ramp(3), vec![], ramp(9)]),
        ),
        ("sorted coo", "coo", false, coo([0, 1, 1, 0, 1, 2], true)),
        ("unsorted coo", "coo", false, coo([1, 2, 0, 1, 1, 0], false)),
        ("coo not marked sorted", "coo", false, coo([0, 1, 1, 0, 1, 2], false)),
        ("coo wrongly marked sorted", "hurray", false, coo([1, 2, 0, 1, 1, 0], true)),
        ("coo without entries", "coo", false, no_entries),
        ("csr", "csr", false, csr([1, 0, 2], [0, 1, 3])),
        ("csc", "csc", false, csc()),
        ("full pages", "paged", false, paged(12, &[2, 0, 2], &[0, 2, 2, 3])),
        ("one sequence", "paged", false, paged(6, &[3, 1], &[0, 2])),
        ("wide block table", "paged", false, wide),
        ("ragged sequences", "hurray", false, paged(9, &[0, 1, 0], &[0, 2, 3])),
        ("quantized pages", "paged", true, quantized(paged(4, &[1], &[0, 1]), per_tensor(0.5, 1))),
        ("scales for page slots", "hurray", false, slots),
        ("per tensor", "row-major", true, quantized(bytes(&[4]), per_tensor(0.5, 3))),
        (
            "per channel",
            "row-major",
            true,
            affine(&[2, 3], L::RowMajor, 6, 3, per_channel(1, 1, 2)),
        ),
        (
            "zero points first",
            "row-major",
            true,
            affine(&[2, 3], L::RowMajor, 6, 3, per_channel(1, 2, 1)),
        ),
        ("per block", "row-major", true, affine(&[4, 3], L::RowMajor, 12, 6, per_block(0, 2))),
        ("padded blocks", "strided", true, affine(&[2, 3], L::RowMajor, 8, 4, per_block(1, 2))),
        ("unpadded blocks", "row-major", true, affine(&[2, 3], L::RowMajor, 6, 4, per_block(1, 2))),
        ("symmetric blocks", "row-major", true, symmetric),
        ("nf4", "row-major", true, nf4()),
        ("mxfp8", "row-major", true, mx(T::Float8E4M3, 0x38)),
        ("mxfp6", "row-major", true, mx(T::Float6E3M2, 0x11)),
        ("mxfp4", "row-major", true, mx(T::Float4E2M1, 0x33)),
        ("mxint8", "row-major", true, mx(T::Int8, 3)),
        (
            "quantized coo",
            "coo",
            true,
            quantized(coo([0, 1, 1, 0, 1, 2], true), per_tensor(2.0, 0)),
        ),
        (
            "quantized morton",
            "hurray",
            true,
            affine(&[2, 2], morton(&[1, 1]), 4, 2, per_channel(0, 1, 2)),
        ),
        (
            "private scheme",
            "hurray",
            false,
            with(bytes(&[4]), |d| d.quantization = Some(vec![0xf0, 1, 0, 0])),
        ),
    ]
}

pub(crate) fn partition() -> Vec<Stored> {
    let rule = || CompositionRule::Partition;
    vec![
        head(T::Uint8, &[3, 3], rule(), 2),
        shard(head(T::Uint8, &[1, 3], rule(), 2), &[3, 3], &[0, 0]),
        shard(bytes(&[1, 1]), &[1, 3], &[0, 2]),
        shard(bytes(&[1, 2]), &[1, 3], &[0, 0]),
        shard(csr([1, 0, 2], [0, 1, 3]), &[3, 3], &[1, 0]),
    ]
}

/// A quantized base of 0, ½, 1 and 1½, and a patch of 10 on the third element.
pub(crate) fn overlay(combine: CombineOp) -> Vec<Stored> {
    let patch = tensor(T::Float32, &[1], L::RowMajor, &[floats([10.0])]);
    vec![
        head(T::Float32, &[4], CompositionRule::Overlay(combine), 2),
        role(shard(quantized(bytes(&[4]), per_tensor(0.5, 0)), &[4], &[0]), MemberRole::Base),
        role(shard(patch, &[4], &[2]), MemberRole::Correction),
    ]
}

pub(crate) fn composites() -> Vec<(&'static str, Vec<Stored>)> {
    let group =
        |element, shape: &[u64], members| head(element, shape, CompositionRule::Group, members);
    let members = vec![group(T::Float32, &[], 0), shard(bytes(&[2]), &[5], &[1])];
    let one_member = |element, member| {
        vec![head(element, &[4], CompositionRule::Partition, 1), shard(member, &[4], &[0])]
    };
    let private_scheme = with(bytes(&[4]), |d| d.quantization = Some(vec![0xf0, 1, 0, 0]));
    vec![
        ("partition", partition()),
        ("replace", overlay(CombineOp::Replace)),
        ("add", overlay(CombineOp::Add)),
        ("group", [vec![group(T::Int4, &[7, DYNAMIC], 3)], members, partition()].concat()),
        ("member with a private scheme", one_member(T::Float16, private_scheme)),
        ("quantized integers", one_member(T::Int32, quantized(bytes(&[4]), per_tensor(2.0, 0)))),
    ]
}

pub(crate) fn everything() -> Vec<Stored> {
    let tensors = tensors().into_iter().map(|(.., stored)| stored);
    tensors.chain(composites().into_iter().flat_map(|(_, stored)| stored)).collect()
}
