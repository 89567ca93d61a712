//! Composites, both ways: their heads, and each member's name, shard and role.
//!
//! Every item of a Hurray file has a name that is unique in the file. Ours need only be unique in
//! their parent, so a member's name is its parent's, a dot, and its key.

use std::collections::HashSet;

use hurray_core::{
    CombineOp, CompositeLayout, CompositeMemberDescriptor, CompositionRule, ElementType,
    LayoutDescriptor, MemberRole, ShardDescriptor, TensorDescriptor,
};
use tensorwire_codec::{
    Attributes, Combine, Composite, DType, Head, Item, ItemPath, Key, Layout, Limits, Outline,
    Rule, Tensor, TensorSpec, Value, check_headroom,
};

use super::attributes::{self, GROUP_SHAPE, GROUP_TYPE, NAME, PARENT_SHAPE, ROLE};
use super::refusal::{cannot_hold, narrow};
use super::{descriptor, dtype};
use crate::Result;
use crate::error::error;
use crate::memory::Grow;

/// What a group's head, which stands for no tensor, says unless attributes give another type.
const USUAL_GROUP_TYPE: ElementType = ElementType::Float32;

/// At most what a member's box takes, and again what checking it does.
const BOX_BYTES: usize = 2048;

/// A composite whose members are being read or written.
pub(super) struct Parent {
    pub(super) rule: Rule,
    pub(super) declared: Option<u64>,
    pub(super) seen: u64,
    /// Its name in the file.
    pub(super) name: String,
}

impl Parent {
    pub(super) fn is_full(&self) -> bool {
        self.declared == Some(self.seen)
    }

    /// The role that the next member has, if this is an overlay.
    fn next_role(&self) -> Option<MemberRole> {
        let role = if self.seen == 0 { MemberRole::Base } else { MemberRole::Correction };
        matches!(self.rule, Rule::Overlay(..)).then_some(role)
    }
}

/// The composites that are open in a stream or file that is being read.
#[derive(Default)]
pub(super) struct Nesting {
    open: Vec<Open>,
    top_level_items: u64,
}

struct Open {
    parent: Parent,
    path: ItemPath,
    /// The boxes of a partition's or overlay's members, as tensors without data.
    boxes: Vec<Item>,
}

impl Nesting {
    /// The type of the partition or overlay that the next item is a member of.
    pub(super) fn whole_type(&self) -> Option<&DType> {
        self.open.last()?.parent.rule.spec().map(TensorSpec::dtype)
    }

    /// The path of the next item, if it has this key.
    pub(super) fn path(&self, key: Option<&Key>) -> ItemPath {
        let step = |position: u64| key.cloned().unwrap_or(position.cast_signed().into());
        match self.open.last() {
            Some(open) => open.path.join(step(open.parent.seen)),
            None => [step(self.top_level_items)].into(),
        }
    }

    /// The key of the next item, which has `name` among the file's `names`.
    pub(super) fn key(&self, name: &str, names: &HashSet<String>) -> Option<Key> {
        let Some(Open { parent, .. }) = self.open.last() else { return Some(name.into()) };
        match name.strip_prefix(&parent.name).and_then(|rest| rest.strip_prefix('.')) {
            Some(step) if parent.rule != Rule::Map && step == parent.seen.to_string() => None,
            // A sibling that lacks the prefix keeps its whole name, which must stay unique.
            Some(step) if !names.contains(step) => Some(step.into()),
            _ => Some(name.into()),
        }
    }

    /// Makes the next item's head, and checks it against its parent. `name` is `None` in a stream.
    pub(super) fn admit(
        &mut self,
        descriptor: &TensorDescriptor,
        mut head: Head,
        name: Option<&str>,
        limits: &Limits,
    ) -> Result<Head> {
        let path = self.path(head.key());
        let parent = self.open.last().map(|open| &open.parent);
        let mut attributes = head.attributes().clone();
        if let Some(shard) = &descriptor.shard {
            head = head.with_origin(shard.shard_offset.clone());
            match parent.and_then(|parent| parent.rule.spec()) {
                Some(whole) if whole.shape() == shard.parent_shape => {}
                Some(whole) => {
                    return Err(error!(
                        Invalid,
                        "a member of {whole} is a shard of the shape {:?}", shard.parent_shape
                    ));
                }
                None => attributes::insert_list(
                    &mut attributes,
                    PARENT_SHAPE,
                    shard.parent_shape.clone(),
                ),
            }
        }
        match (parent, descriptor.composite_member.map(|member| member.member_role)) {
            (None, Some(role)) => attributes.insert(ROLE, u32::from(role.wire_byte())),
            (Some(parent), role) if role != parent.next_role() => {
                let (at, rule) = (parent.seen, parent.rule.name());
                return Err(error!(
                    Invalid,
                    "member {at} of a Hurray {rule} has the wrong role: an overlay's base comes first, then corrections"
                ));
            }
            _ => {}
        }
        if let (Some(parent), Some(name)) = (parent, name)
            && name != usual_name(parent, head.key())
        {
            attributes.insert(NAME, name);
        }
        let head = head.with_attributes(attributes);
        match self.open.last_mut() {
            Some(open) => open.add(&head)?,
            None => self.top_level_items += 1,
        }
        if let Outline::Composite(rule, declared) = head.body() {
            let limit = limits.max_depth();
            if self.open.len() >= limit {
                return Err(error!(OverLimit, "composites nest past the limit of {limit} levels"));
            }
            let name = name.unwrap_or_default().to_owned();
            let parent = Parent { rule: rule.clone(), declared: *declared, seen: 0, name };
            self.open.push(Open { parent, path, boxes: Vec::new() });
        }
        while let Some(Open { parent, path, boxes }) =
            self.open.pop_if(|open| open.parent.is_full())
        {
            if parent.rule.spec().is_some() {
                check_headroom((boxes.len() * BOX_BYTES) as u64)?;
                Composite::new(parent.rule, boxes).map_err(|cause| cause.with_path(path))?;
            }
        }
        Ok(head)
    }

    /// Refuses the end of the input while a composite is open.
    pub(super) fn finish(&self) -> Result<()> {
        let Some(Open { parent, path, .. }) = self.open.last() else { return Ok(()) };
        let (seen, declared) = (parent.seen, parent.declared.unwrap_or_default());
        let cause = error!(
            TornComposite,
            "the Hurray input is truncated: a composite has {seen} of its {declared} members"
        );
        Err(cause.with_path(path.clone()))
    }
}

impl Open {
    fn add(&mut self, member: &Head) -> Result<()> {
        self.parent.seen += 1;
        let Some(whole) = self.parent.rule.spec() else { return Ok(()) };
        let spec = member.whole_spec();
        let (Some(spec), Some(origin)) = (spec, member.origin()) else {
            return Err(error!(
                Invalid,
                "a member of a partition or overlay is not a tensor with a shard"
            ));
        };
        let dtype = if spec.quantization().is_some() { whole.dtype() } else { spec.dtype() };
        let no_data =
            Layout::Extension { name: "shard".into(), parameters: vec![], buffer_lens: vec![] };
        let spec = TensorSpec::new(dtype.clone(), spec.shape())?.with_layout(no_data)?;
        self.boxes.grow(BOX_BYTES)?.push(Item::new(Tensor::new(spec, [])?).with_origin(origin));
        Ok(())
    }
}

fn usual_name(parent: &Parent, key: Option<&Key>) -> String {
    let step = key.cloned().unwrap_or(parent.seen.cast_signed().into());
    ItemPath::from([Key::from(&parent.name), step]).name()
}

/// Our head for Hurray's. A group is a map where its members have names, and a list otherwise.
pub(super) fn import_head(
    descriptor: &TensorDescriptor,
    composite: &CompositeLayout,
    has_names: bool,
    attributes: &mut Attributes,
) -> Result<Outline> {
    let whole = || -> Result<_> {
        Ok(TensorSpec::new(dtype::import(descriptor)?, descriptor.shape.dims())?)
    };
    let rule = match composite.rule {
        CompositionRule::Partition => Rule::Partition(whole()?),
        CompositionRule::Overlay(CombineOp::Replace) => Rule::Overlay(whole()?, Combine::Replace),
        CompositionRule::Overlay(CombineOp::Add) => Rule::Overlay(whole()?, Combine::Add),
        CompositionRule::Group => {
            if descriptor.element_type != USUAL_GROUP_TYPE {
                attributes.insert(GROUP_TYPE, u32::from(descriptor.element_type.tag()));
            }
            if descriptor.shape.rank() > 0 {
                attributes::insert_list(attributes, GROUP_SHAPE, descriptor.shape.dims().to_vec());
            }
            if has_names { Rule::Map } else { Rule::List }
        }
        ref other => return Err(error!(Unsupported, "unknown Hurray composite rule {other:?}")),
    };
    Ok(Outline::Composite(rule, Some(composite.member_count.into())))
}

/// Hurray's head for ours.
pub(super) fn export_head(
    rule: &Rule,
    members: u64,
    attributes: &Attributes,
) -> Result<TensorDescriptor> {
    let mut descriptor = match rule.spec() {
        Some(whole) => descriptor::blank(dtype::export(whole.dtype(), attributes)?, whole.shape())?,
        None => {
            let tag = attributes::typed(attributes, GROUP_TYPE, |tag| {
                ElementType::from_tag(tag.as_int()?).ok()
            })?;
            let shape = attributes::list(attributes, GROUP_SHAPE)?.unwrap_or_default();
            descriptor::blank(tag.unwrap_or(USUAL_GROUP_TYPE), &shape)?
        }
    };
    let rule = match rule {
        Rule::List | Rule::Tuple | Rule::Map => CompositionRule::Group,
        Rule::Partition(_) => CompositionRule::Partition,
        Rule::Overlay(_, Combine::Replace) => CompositionRule::Overlay(CombineOp::Replace),
        Rule::Overlay(_, Combine::Add) => CompositionRule::Overlay(CombineOp::Add),
        other => return Err(cannot_hold(format_args!("this {}", other.name()))),
    };
    let composite = CompositeLayout::new(rule, narrow(members, "a count of members")?);
    descriptor.layout = LayoutDescriptor::Composite(composite.map_err(cannot_hold)?);
    Ok(descriptor)
}

/// Where an item stands among the others, as Hurray says it.
pub(super) struct Place {
    pub(super) name: String,
    shard: Option<ShardDescriptor>,
    role: Option<MemberRole>,
}

impl Place {
    /// The place of `head`, as the next member of `parent`. Only a file needs its `path`.
    pub(super) fn of(
        head: &Head,
        path: Option<&ItemPath>,
        parent: Option<&Parent>,
    ) -> Result<Self> {
        let attributes = head.attributes();
        let parent_shape = match parent.and_then(|parent| parent.rule.spec()) {
            Some(whole) => Some(whole.shape().to_vec()),
            None => attributes::list(attributes, PARENT_SHAPE)?,
        };
        let shard = head.origin().map(|origin| {
            let shape = parent_shape
                .ok_or_else(|| cannot_hold("an origin in a tensor of unknown shape"))?;
            ShardDescriptor::new(shape, origin.to_vec()).map_err(cannot_hold)
        });
        let shard = shard.transpose()?;
        let Some(parent) = parent else {
            let role = attributes::typed(attributes, ROLE, |role| {
                MemberRole::from_wire(role.as_int()?).ok()
            })?;
            return Ok(Self { name: path.map(ItemPath::name).unwrap_or_default(), shard, role });
        };
        let role = parent.next_role();
        if role.is_some() && head.as_spec().is_none() {
            return Err(cannot_hold("a composite as a member of an overlay"));
        }
        let given = attributes::typed(attributes, NAME, Value::as_str)?;
        let name = path.map(|_| given.map_or_else(|| usual_name(parent, head.key()), Into::into));
        Ok(Self { name: name.unwrap_or_default(), shard, role })
    }

    /// `descriptor` with the shard and role.
    pub(super) fn apply(&self, descriptor: TensorDescriptor) -> Result<TensorDescriptor> {
        if self
            .shard
            .as_ref()
            .is_some_and(|shard| shard.parent_shape.len() != descriptor.shape.rank())
        {
            return Err(cannot_hold("an origin whose rank is not its item's"));
        }
        let composite_member = self.role.map(CompositeMemberDescriptor::new);
        Ok(TensorDescriptor { shard: self.shard.clone(), composite_member, ..descriptor })
    }
}
