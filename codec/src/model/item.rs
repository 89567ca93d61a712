//! Items in their three forms: whole trees, heads, and the flat sequence between the two.

use std::{fmt, slice};

use smallvec::SmallVec;

use crate::{Attributes, Buffer, Composite, Key, Rule, Tensor, TensorSpec, Value};

/// A tensor, value or composite, with the key and attributes that it may have.
#[derive(Clone, PartialEq, Eq)]
pub struct Item<B = Body> {
    /// Boxed, because moving them through a few `Result`s costs more than an allocation.
    pub(crate) parts: Box<Parts<B>>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Parts<B> {
    pub(crate) label: Label,
    pub(crate) body: B,
}

/// What a whole [`Item`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body {
    /// A tensor with its data.
    Tensor(Tensor),
    /// A scalar or a packed list.
    Value(Value),
    /// A composite with its members.
    Composite(Composite),
}

/// The start of an item: all of it but a tensor's payload or a composite's members.
pub type Head = Item<Outline>;

/// What a [`Head`] announces.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outline {
    /// A tensor, whose payload follows.
    Tensor(TensorSpec),
    /// A scalar or a packed list, which is complete.
    Value(Value),
    /// A composite and how many members follow. A group may give `None`, and end with
    /// [`Flat::Close`] instead.
    Composite(Rule, Option<u64>),
}

/// One step of a stream in wire order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flat {
    /// An item with all its data. Readers give only tensors and values this way.
    Item(Item),
    /// The start of an item.
    Head(Head),
    /// The end of a group that declared no count. Other composites end with their last member.
    Close,
}

/// All that an item has besides its body.
#[derive(Clone, Debug, Default)]
pub(crate) struct Label {
    pub(crate) key: Option<Key>,
    /// Boxed because most items have none.
    pub(crate) extras: Option<Box<Extras>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub(crate) origin: Option<Vec<u64>>,
    pub(crate) tie: Option<u64>,
    pub(crate) attributes: Attributes,
    pub(crate) extensions: Vec<Extension>,
}

/// A descriptor field that this build does not know, kept because it is marked safe to copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Extension {
    pub(crate) name: String,
    pub(crate) data: Vec<u8>,
}

impl Label {
    #[inline]
    pub(crate) fn extras(&self) -> &Extras {
        static NONE: Extras = Extras {
            origin: None,
            tie: None,
            attributes: Attributes::new(),
            extensions: Vec::new(),
        };
        self.extras.as_deref().unwrap_or(&NONE)
    }

    /// The bytes of its key, attributes and extension fields.
    #[inline]
    pub(crate) fn text_len(&self) -> usize {
        let extras = self.extras();
        let attributes = extras.attributes.iter().map(|(name, v)| name.len() + v.payload().len());
        let fields = extras.extensions.iter().map(|field| field.name.len() + field.data.len());
        self.key.as_ref().map_or(0, Key::text_len) + attributes.chain(fields).sum::<usize>()
    }
}

impl PartialEq for Label {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.extras() == other.extras()
    }
}

impl Eq for Label {}

impl<B: fmt::Debug> fmt::Debug for Item<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { label, body } = &*self.parts;
        let mut item = f.debug_struct("Item");
        item.field("key", &label.key).field("body", body);
        label.extras.iter().fold(&mut item, |item, extras| item.field("extras", extras)).finish()
    }
}

impl<B> Item<B> {
    #[inline]
    pub(crate) fn from_parts(label: Label, body: B) -> Self {
        Self { parts: Box::new(Parts { label, body }) }
    }

    /// An item without a key.
    #[inline]
    pub fn new(body: impl Into<B>) -> Self {
        Self::from_parts(Label::default(), body.into())
    }

    /// An item with a key.
    #[inline]
    pub fn keyed(key: impl Into<Key>, body: impl Into<B>) -> Self {
        Self::from_parts(Label { key: Some(key.into()), extras: None }, body.into())
    }

    /// Replaces the key, or with `None` removes it.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Option<Key>>) -> Self {
        self.parts.label.key = key.into();
        self
    }

    /// Sets one attribute.
    #[must_use]
    pub fn with_attribute(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.extras_mut().attributes.insert(name, value);
        self
    }

    /// Replaces all attributes.
    #[must_use]
    pub fn with_attributes(mut self, attributes: Attributes) -> Self {
        self.extras_mut().attributes = attributes;
        self
    }

    /// Places the item in a larger tensor, as a member of a partition or overlay must be.
    #[must_use]
    pub fn with_origin(mut self, origin: impl Into<Vec<u64>>) -> Self {
        self.extras_mut().origin = Some(origin.into());
        self
    }

    /// Marks the item as one name of a tied weight. Use the same number, any at all, for each name:
    /// writers renumber ties from 0 in order of first use.
    #[must_use]
    pub fn with_tie(mut self, tie: u64) -> Self {
        self.extras_mut().tie = Some(tie);
        self
    }

    /// The key, if there is one.
    #[inline]
    pub fn key(&self) -> Option<&Key> {
        self.parts.label.key.as_ref()
    }

    /// The attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.parts.label.extras().attributes
    }

    /// The coordinates of the item's first element in a larger tensor, if it is part of one.
    pub fn origin(&self) -> Option<&[u64]> {
        self.parts.label.extras().origin.as_deref()
    }

    /// The number that the item shares with the other names of a tied weight.
    pub fn tie(&self) -> Option<u64> {
        self.parts.label.extras().tie
    }

    /// What the item holds.
    #[inline]
    pub fn body(&self) -> &B {
        &self.parts.body
    }

    /// What the item holds, without its key and attributes.
    #[inline]
    pub fn into_body(self) -> B {
        self.parts.body
    }

    /// Another body under the same key, attributes, origin and tie.
    pub fn with_body<C>(&self, body: impl Into<C>) -> Item<C> {
        Item::from_parts(self.parts.label.clone(), body.into())
    }

    /// As [`with_body`](Self::with_body), with the body that `change` makes of this one. Nothing
    /// is copied.
    pub fn map_body<C>(self, change: impl FnOnce(B) -> C) -> Item<C> {
        let Parts { label, body } = *self.parts;
        Item::from_parts(label, change(body))
    }

    fn extras_mut(&mut self) -> &mut Extras {
        self.parts.label.extras.get_or_insert_default()
    }
}

impl Item {
    /// The tensor, if the item is one.
    #[inline]
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match &self.parts.body {
            Body::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The tensor, if the item is one, by value.
    pub fn into_tensor(self) -> Option<Tensor> {
        match self.parts.body {
            Body::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The value, if the item is one.
    pub fn as_value(&self) -> Option<&Value> {
        match &self.parts.body {
            Body::Value(value) => Some(value),
            _ => None,
        }
    }

    /// The composite, if the item is one.
    pub fn as_composite(&self) -> Option<&Composite> {
        match &self.parts.body {
            Body::Composite(composite) => Some(composite),
            _ => None,
        }
    }

    /// The item without its payload or members.
    pub fn head(&self) -> Head {
        self.with_body(match self.node().kind {
            NodeKind::Tensor(spec) => Outline::Tensor(spec.clone()),
            NodeKind::Value(value) => Outline::Value(value.clone()),
            NodeKind::Composite(rule, count) => Outline::Composite(rule.clone(), count),
        })
    }

    /// This item and every item below it, in wire order.
    #[inline]
    pub fn walk(&self) -> impl Iterator<Item = &Self> {
        let (mut level, mut above) = (slice::from_ref(self).iter(), Vec::new());
        std::iter::from_fn(move || {
            loop {
                let Some(item) = level.next() else {
                    level = above.pop()?;
                    continue;
                };
                if let Body::Composite(composite) = &item.parts.body {
                    above.push(std::mem::replace(&mut level, composite.members().iter()));
                }
                return Some(item);
            }
        })
    }

    /// A tensor's buffers; none for other items.
    #[inline]
    pub fn buffers(&self) -> &[Buffer] {
        self.as_tensor().map_or(&[], Tensor::buffers)
    }

    #[inline]
    pub(crate) fn node(&self) -> Node<'_> {
        let kind = match &self.parts.body {
            Body::Tensor(tensor) => NodeKind::Tensor(tensor.spec()),
            Body::Value(value) => NodeKind::Value(value),
            Body::Composite(whole) => {
                NodeKind::Composite(whole.rule(), Some(whole.members().len() as u64))
            }
        };
        Node { label: &self.parts.label, kind }
    }
}

impl Head {
    /// The spec, if this is the head of a tensor.
    #[inline]
    pub fn as_spec(&self) -> Option<&TensorSpec> {
        match &self.parts.body {
            Outline::Tensor(spec) => Some(spec),
            _ => None,
        }
    }

    /// The spec of a tensor, or of the tensor that a partition or overlay stands for.
    pub fn whole_spec(&self) -> Option<&TensorSpec> {
        match &self.parts.body {
            Outline::Composite(rule, _) => rule.spec(),
            _ => self.as_spec(),
        }
    }

    /// Whether this is the head of a list, a tuple or a map.
    pub fn is_group(&self) -> bool {
        matches!(&self.parts.body, Outline::Composite(rule, _) if rule.spec().is_none())
    }

    /// The tensor that this head announces, with `buffers` that the caller has sized and checked.
    pub(crate) fn with_buffers(self, buffers: SmallVec<[Buffer; 1]>) -> Item {
        self.map_body(|outline| match outline {
            Outline::Tensor(spec) => Tensor { spec, buffers }.into(),
            _ => unreachable!("only a tensor has buffers"),
        })
    }

    #[inline]
    pub(crate) fn node(&self) -> Node<'_> {
        let kind = match &self.parts.body {
            Outline::Tensor(spec) => NodeKind::Tensor(spec),
            Outline::Value(value) => NodeKind::Value(value),
            Outline::Composite(rule, count) => NodeKind::Composite(rule, *count),
        };
        Node { label: &self.parts.label, kind }
    }
}

/// A borrowed head: the form in which an [`Item`] and a [`Head`] are validated and encoded alike.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub(crate) label: &'a Label,
    pub(crate) kind: NodeKind<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum NodeKind<'a> {
    Tensor(&'a TensorSpec),
    Value(&'a Value),
    Composite(&'a Rule, Option<u64>),
}

macro_rules! variant_from {
    ($($source:ty => $target:ident :: $variant:ident),+) => {$(
        impl From<$source> for $target {
            #[inline]
            fn from(source: $source) -> Self {
                Self::$variant(source)
            }
        }
    )+};
}

variant_from!(Tensor => Body::Tensor, Value => Body::Value, Composite => Body::Composite);
variant_from!(TensorSpec => Outline::Tensor, Value => Outline::Value);
variant_from!(Item => Flat::Item, Head => Flat::Head);
