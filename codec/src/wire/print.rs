//! Writes descriptors; the mirror of [`parse`](super::parse).

use super::frame::{CRITICAL, SAFE_TO_COPY};
use super::{FORMAT_VERSION, tag};
use crate::model::coded::Coded;
use crate::model::item::{Extension, Label, Node, NodeKind};
use crate::{
    Attributes, Combine, DType, Granularity, Layout, Preamble, Quantization, Rule, Scheme,
    TensorSpec, Value,
};

/// Strings and bytes longer than this travel as payload, which keeps descriptors and the index small.
const MAX_INLINE_VALUE: usize = 1024;

/// The name and data of a critical field.
type Field<'a> = (&'static str, &'a [u8]);

/// Appends to a descriptor.
pub(crate) struct Printer<'a>(pub(crate) &'a mut Vec<u8>);

impl Printer<'_> {
    pub(crate) fn preamble(&mut self, preamble: &Preamble, indexed: bool) {
        let root = tag::ROOTS
            .iter()
            .position(|&root| root == preamble.root)
            .expect("every root has a number");
        let field = preamble.coding.map(|coding| (coding.name(), &[][..]));
        self.byte(FORMAT_VERSION).extensions(field, &preamble.extensions);
        self.byte(indexed.into()).byte(root as u8).attributes(&preamble.metadata);
    }

    /// Writes an item's descriptor with `tie` for its tie number. Returns the payload of a long value.
    pub(crate) fn item<'n>(
        &mut self,
        node: &Node<'n>,
        tie: Option<u64>,
        coded: Option<Coded>,
    ) -> &'n [u8] {
        match (node.kind, coded) {
            (NodeKind::Value(Value::Numbers(numbers)), _) => {
                let data = [numbers.is_tuple().into(), numbers.dtype().code()];
                self.label(node.label, tie, Some((tag::PACKED_LIST, &data)));
            }
            (_, Some(Coded { coding, block_log2 })) => {
                self.label(node.label, tie, Some((coding.name(), &[block_log2])));
            }
            _ => self.label(node.label, tie, None),
        }
        match node.kind {
            NodeKind::Tensor(spec) => {
                self.byte(tag::TENSOR)
                    .plain_spec(spec)
                    .layout(spec.layout())
                    .quantization(spec.quantization());
            }
            NodeKind::Value(Value::String(text)) if text.len() > MAX_INLINE_VALUE => {
                self.byte(tag::LONG_STRING).len(text.len());
                return text.as_bytes();
            }
            NodeKind::Value(Value::Bytes(bytes)) if bytes.len() > MAX_INLINE_VALUE => {
                self.byte(tag::LONG_BYTES).len(bytes.len());
                return bytes;
            }
            NodeKind::Value(Value::Numbers(numbers)) => {
                self.byte(tag::LONG_BYTES).len(numbers.as_bytes().len());
                return numbers.as_bytes();
            }
            NodeKind::Value(value) => _ = self.byte(tag::VALUE).value(value),
            NodeKind::Composite(rule, count) => {
                _ = self.rule(rule).varint(count.map_or(0, |n| n.saturating_add(1)))
            }
        }
        &[]
    }

    fn label(&mut self, label: &Label, tie: Option<u64>, field: Option<Field<'_>>) {
        let parts_at = self.0.len();
        match label.key.as_ref().map(|key| (key.as_str(), key.as_int())) {
            Some((Some(text), _)) => self.byte(tag::STRING_KEY).bytes(text.as_bytes()),
            Some((_, Some(int))) => self.byte(tag::INTEGER_KEY).signed(int),
            _ => self.byte(0),
        };
        if label.extras.is_none() && field.is_none() {
            return;
        }
        let extras = label.extras();
        if let Some(origin) = &extras.origin {
            self.list(origin, Self::varint).0[parts_at] |= tag::ORIGIN;
        }
        if let Some(tie) = tie {
            self.varint(tie).0[parts_at] |= tag::TIE;
        }
        if !extras.attributes.is_empty() {
            self.attributes(&extras.attributes).0[parts_at] |= tag::ATTRIBUTES;
        }
        if field.is_some() || !extras.extensions.is_empty() {
            self.extensions(field, &extras.extensions).0[parts_at] |= tag::EXTENSIONS;
        }
    }

    fn extensions(&mut self, known: Option<Field<'_>>, unknown: &[Extension]) -> &mut Self {
        self.len(usize::from(known.is_some()) + unknown.len());
        if let Some((name, data)) = known {
            self.byte(CRITICAL).bytes(name.as_bytes()).bytes(data);
        }
        unknown.iter().fold(self, |out, field| {
            out.byte(SAFE_TO_COPY).bytes(field.name.as_bytes()).bytes(&field.data)
        })
    }

    fn attributes(&mut self, attributes: &Attributes) -> &mut Self {
        attributes.iter().fold(self.len(attributes.len()), |out, (name, value)| {
            out.bytes(name.as_bytes()).value(value)
        })
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.byte(tag::NULL),
            Value::Bool(truth) => self.byte(if *truth { tag::TRUE } else { tag::FALSE }),
            Value::Int(int) => self
                .byte(if int.is_negative() { tag::NEGATIVE } else { tag::NATURAL })
                .wide_varint(int.magnitude()),
            Value::Float(float) => {
                float.to_le_bytes().into_iter().fold(self.byte(tag::FLOAT), Self::byte)
            }
            Value::String(text) => self.byte(tag::STRING).bytes(text.as_bytes()),
            Value::Bytes(bytes) => self.byte(tag::BYTES).bytes(bytes),
            Value::Numbers(_) => unreachable!("the encoder refuses a list as an attribute"),
        }
    }

    fn rule(&mut self, rule: &Rule) -> &mut Self {
        match rule {
            Rule::List => self.byte(tag::LIST),
            Rule::Tuple => self.byte(tag::TUPLE),
            Rule::Map => self.byte(tag::MAP),
            Rule::Partition(spec) => self.byte(tag::PARTITION).plain_spec(spec),
            Rule::Overlay(spec, Combine::Replace) => {
                self.byte(tag::REPLACING_OVERLAY).plain_spec(spec)
            }
            Rule::Overlay(spec, Combine::Add) => self.byte(tag::ADDING_OVERLAY).plain_spec(spec),
        }
    }

    fn plain_spec(&mut self, spec: &TensorSpec) -> &mut Self {
        self.dtype(spec.dtype()).list(spec.shape(), Self::varint)
    }

    fn dtype(&mut self, dtype: &DType) -> &mut Self {
        self.byte(dtype.code());
        match dtype {
            DType::Extension(extension) => {
                self.bytes(extension.name().as_bytes()).varint(extension.bits().into())
            }
            _ => self,
        }
    }

    fn layout(&mut self, layout: &Layout) -> &mut Self {
        match *layout {
            Layout::RowMajor => self.byte(tag::ROW_MAJOR),
            Layout::ColumnMajor => self.byte(tag::COLUMN_MAJOR),
            Layout::Strided { ref strides, offset, stored } => {
                self.byte(tag::STRIDED).list(strides, Self::signed).varint(offset).varint(stored)
            }
            Layout::Coo { index_type, entries, sparse_rank } => {
                self.byte(tag::COO).dtype(&index_type.dtype()).varint(entries).len(sparse_rank)
            }
            Layout::Csr { index_type, entries } => {
                self.byte(tag::CSR).dtype(&index_type.dtype()).varint(entries)
            }
            Layout::Csc { index_type, entries } => {
                self.byte(tag::CSC).dtype(&index_type.dtype()).varint(entries)
            }
            Layout::Paged { index_type, page_len, pages, sequences, table_len } => {
                let typed = self.byte(tag::PAGED).dtype(&index_type.dtype());
                [page_len, pages, sequences, table_len].into_iter().fold(typed, Self::varint)
            }
            Layout::Extension { ref name, ref parameters, ref buffer_lens } => self
                .byte(tag::EXTENSION_LAYOUT)
                .bytes(name.as_bytes())
                .bytes(parameters)
                .list(buffer_lens, Self::varint),
        }
    }

    fn quantization(&mut self, quantization: Option<&Quantization>) -> &mut Self {
        let Some(Quantization { scheme, granularity, scale_type, zero_point_type }) = quantization
        else {
            return self.byte(tag::UNQUANTIZED);
        };
        self.byte(match scheme {
            Scheme::Affine => tag::AFFINE,
            Scheme::Nf4 => tag::NF4,
            Scheme::Mx => tag::MX,
        });
        match *granularity {
            Granularity::Tensor => self.byte(tag::PER_TENSOR),
            Granularity::Channel { axis } => self.byte(tag::PER_CHANNEL).len(axis),
            Granularity::Block { axis, len } => self.byte(tag::PER_BLOCK).len(axis).varint(len),
        };
        match zero_point_type {
            Some(zero_point_type) => self.dtype(scale_type).dtype(zero_point_type),
            None => self.dtype(scale_type).byte(tag::NO_TYPE),
        }
    }

    fn list<T: Copy>(
        &mut self,
        elements: &[T],
        element: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        elements.iter().copied().fold(self.len(elements.len()), element)
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.len(bytes.len()).0.extend_from_slice(bytes);
        self
    }

    fn signed(&mut self, int: i64) -> &mut Self {
        self.varint((int << 1 ^ int >> 63).cast_unsigned())
    }

    pub(crate) fn len(&mut self, len: usize) -> &mut Self {
        self.varint(len as u64)
    }

    fn varint(&mut self, number: u64) -> &mut Self {
        self.wide_varint(number.into())
    }

    fn wide_varint(&mut self, mut number: u128) -> &mut Self {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8)
    }

    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }
}
