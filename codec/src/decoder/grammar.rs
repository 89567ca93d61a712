//! Which verified frame may follow which, and what each one means.
//!
//! ```text
//! stream = Preamble (Item Data* | Close | Cancel)* (Index Data*)? End
//! ```
//!
//! A ping, an abort or a frame of an unknown kind may come anywhere after the preamble.

use super::Event;
use crate::coding::Coder;
use crate::error::error;
use crate::memory::reserve;
use crate::model::coded::Coded;
use crate::model::key::ShortText;
use crate::validate::content::ContentCheck;
use crate::validate::nesting::{Nesting, Place};
use crate::wire::frame::{CRITICAL, Header, Prefix, kind};
use crate::wire::framing::Framing;
use crate::wire::index::{Audit, Ledger};
use crate::wire::parse::{self, Described};
use crate::{ALIGNMENT, Coding, Error, ItemPath, Limits, Outline, Result, Summary};

#[derive(Debug)]
pub(super) struct Grammar {
    pub(super) limits: Limits,
    pub(super) nesting: Nesting,
    /// The payload that is under way.
    payload: Option<Payload>,
    /// The kind of the current frame.
    kind: u8,
    /// The offset of the current top-level item.
    pub(super) top_offset: u64,
    /// Present if the preamble promised an index.
    ledger: Option<Box<Ledger>>,
    /// The offset of the index; 0 until it comes.
    index_offset: u64,
    /// Whether the decoder's user can take coded blocks, and which the preamble allows.
    pub(super) takes_codings: bool,
    allowed: Option<Coding>,
    /// The last item's field.
    pub(super) coded: Option<Coded>,
    coder: Option<Box<Coder>>,
}

#[derive(Debug)]
struct Payload {
    framing: Framing,
    /// Logical bytes: all of them, those not verified yet, and those of the current frame.
    len: u64,
    left: u64,
    frame_len: u64,
    of: Content,
}

impl Payload {
    #[inline]
    fn new(framing: Framing, len: u64, of: Content) -> Self {
        Self { framing, len, left: len, frame_len: 0, of }
    }
}

#[derive(Debug)]
enum Content {
    Tensor(Option<Box<ContentCheck>>),
    /// A tensor that cannot fit in the input, so that only a cancel or an error can end it. It makes
    /// no events, and thus nothing is allocated for it.
    Doomed(Option<Box<ContentCheck>>),
    LongValue(Box<(Described, Vec<u8>)>),
    Index(Box<Audit>),
}

impl Grammar {
    pub(super) fn new(limits: Limits) -> Self {
        let nesting = Nesting::new(limits.max_depth());
        Self {
            limits,
            nesting,
            payload: None,
            kind: 0,
            top_offset: 0,
            ledger: None,
            index_offset: 0,
            takes_codings: false,
            allowed: None,
            coded: None,
            coder: None,
        }
    }

    #[inline]
    pub(super) fn frame(&mut self, prefix: &Prefix<'_>) -> Result<Option<Event<'static>>> {
        let header = &prefix.header;
        self.kind = header.kind;
        let between_items = self.payload.is_none() && self.index_offset == 0;
        match header.kind {
            kind::PREAMBLE if header.offset == 0 => self.preamble(prefix).map(Some),
            _ if header.offset == 0 => {
                Err(error!(Invalid, "the stream does not start with a preamble"))
            }
            kind::ITEM if between_items => self.item(prefix),
            kind::DATA if self.payload.is_some() => self.data(prefix).map(|()| None),
            kind::CLOSE if between_items => {
                expect_bare(header, self.nesting.next_place())?;
                self.nesting.close().map(|()| Some(Event::Close))
            }
            kind::CANCEL if self.in_item() || self.nesting.depth() > 0 => {
                self.cancel(header).map(Some)
            }
            kind::INDEX if between_items => self.index(prefix).map(|()| None),
            kind::END if self.payload.is_none() => self.end(header).map(Some),
            kind::PING => expect_bare(header, Place::default()).map(|()| Some(Event::Ping)),
            kind::ABORT => {
                expect(header, Place::default(), 0)?;
                Err(error!(
                    Aborted,
                    "the writer aborted the stream: {:?}",
                    String::from_utf8_lossy(prefix.descriptor)
                ))
            }
            other if header.is_known() => {
                Err(error!(Invalid, "a frame of kind {other} cannot come here"))
            }
            _ => match parse::extension_name(prefix.descriptor)? {
                name if header.flags & CRITICAL != 0 => Err(parse::critical(name)),
                _ => Ok(None),
            },
        }
    }

    #[inline]
    pub(super) fn block<'a>(&mut self, block: &'a [u8]) -> Result<Option<Event<'a>>> {
        let (Some(payload), kind::ITEM | kind::DATA | kind::INDEX) = (&mut self.payload, self.kind)
        else {
            return Ok(None);
        };
        let mut event = None;
        match &mut payload.of {
            Content::Tensor(check) => {
                check.as_mut().map_or(Ok(()), |check| check.feed(block))?;
                event = Some(Event::Block(block));
            }
            Content::Doomed(check) => check.as_mut().map_or(Ok(()), |check| check.feed(block))?,
            Content::LongValue(value) => {
                reserve(&mut value.1, block.len())?;
                value.1.extend_from_slice(block);
            }
            Content::Index(audit) => audit.feed(block)?,
        }
        payload.left -= block.len() as u64;
        if payload.left == 0
            && let Some(Payload { of: Content::LongValue(value), .. }) = self.payload.take()
        {
            let (described, mut bytes) = *value;
            bytes.shrink_to_fit();
            let head = described
                .with_long_value(bytes)
                .map_err(|error| error.with_path(self.nesting.path()))?;
            event = Some(Event::Head(head));
        }
        Ok(event)
    }

    /// The field and the logical length of the current frame's block, if that is coded.
    #[inline]
    pub(super) fn coded_frame(&self) -> Option<(Coded, usize)> {
        let (coded, payload) = self.coded.zip(self.payload.as_ref())?;
        matches!(self.kind, kind::ITEM | kind::DATA).then_some((coded, payload.frame_len as usize))
    }

    /// Takes the verified payload of such a frame, and decodes it if it is given a `place`.
    pub(super) fn coded_block(
        &mut self,
        coded: Coded,
        stored: &[u8],
        place: Option<&mut [u8]>,
    ) -> Result<()> {
        coded.check_method(stored)?;
        if let (Some(place), Some(payload)) = (place, &mut self.payload) {
            self.coder.get_or_insert_default().decompress(stored, place)?;
            if let Content::Tensor(Some(check)) | Content::Doomed(Some(check)) = &mut payload.of {
                check.feed(place)?;
            }
        }
        self.skip(stored.len() as u64);
        Ok(())
    }

    /// Counts the last `len` stored bytes of the current frame as seen.
    pub(super) fn skip(&mut self, len: u64) {
        let len = self.coded_frame().map_or(len, |(_, logical)| logical as u64);
        if let (Some(payload), kind::ITEM | kind::DATA | kind::INDEX) =
            (&mut self.payload, self.kind)
        {
            payload.left -= len;
            self.payload.take_if(|payload| payload.left == 0);
        }
    }

    /// Whether the next item would be a top-level one.
    #[inline]
    pub(super) fn is_at_top_level(&self) -> bool {
        self.payload.is_none() && self.index_offset == 0 && self.nesting.depth() == 0
    }

    /// The position of the next top-level item.
    #[inline]
    pub(super) fn next_position(&self) -> u64 {
        self.nesting.next_place().position
    }

    /// Takes a verified top-level tensor that is one frame.
    #[inline(always)]
    pub(super) fn small_tensor(
        &mut self,
        header: Header,
        key: Option<&ShortText>,
        descriptor: &[u8],
    ) {
        (self.kind, self.coded) = (kind::ITEM, None);
        let step = self.nesting.admit_top_level_tensor(key);
        if let Some(ledger) = &mut self.ledger {
            ledger.begin(&{ header }, Some(step), descriptor);
            ledger.end(header.chain);
        }
    }

    #[inline]
    pub(super) fn is_tensor_frame(&self) -> bool {
        matches!(self.kind, kind::ITEM | kind::DATA) && self.tensor_left() > 0
    }

    #[inline]
    pub(super) fn tensor_left(&self) -> u64 {
        match self.payload {
            Some(Payload { of: Content::Tensor(_), left, .. }) => left,
            _ => 0,
        }
    }

    pub(super) fn tensor_done(&self) -> u64 {
        self.payload.as_ref().map_or(0, |payload| payload.len - payload.left)
    }

    /// The innermost item that has begun and is not complete.
    pub(super) fn path_in_progress(&self) -> ItemPath {
        if self.in_item() { self.nesting.path() } else { self.nesting.open_path() }
    }

    /// The item whose frame is being padded, which may be complete already.
    pub(super) fn padded_path(&self) -> ItemPath {
        let of_item = matches!(self.kind, kind::ITEM | kind::DATA) && self.index_offset == 0;
        if of_item { self.nesting.path() } else { ItemPath::default() }
    }

    /// The error for input that ends here.
    pub(super) fn cut(&self, cause: &str) -> Error {
        self.nesting.torn(cause, self.in_item()).unwrap_or_else(|| error!(Truncated, "{cause}"))
    }

    fn in_item(&self) -> bool {
        self.payload.is_some() && self.index_offset == 0
    }

    fn preamble(&mut self, prefix: &Prefix<'_>) -> Result<Event<'static>> {
        let (preamble, indexed) = parse::preamble_within(prefix.descriptor, &self.limits)?;
        expect(&prefix.header, Place::default(), 0)?;
        if let (Some(coding), false) = (preamble.coding, self.takes_codings) {
            let name = coding.name();
            return Err(error!(
                Unsupported,
                "the stream has the field {name:?}, so it needs an inbox and not a bare decoder"
            ));
        }
        self.allowed = preamble.coding;
        self.ledger = indexed.then(Box::default);
        Ok(Event::Preamble(preamble))
    }

    #[inline]
    fn item(&mut self, prefix: &Prefix<'_>) -> Result<Option<Event<'static>>> {
        let header = &prefix.header;
        expect(header, self.nesting.next_place(), header.payload_len)?;
        let described = parse::item_within(prefix.descriptor, &self.limits)?;
        self.coded = described.coded;
        if let Some(coded) = self.coded.filter(|coded| Some(coded.coding) > self.allowed) {
            let name = coded.coding.name();
            return Err(error!(Invalid, "the preamble does not allow the field {name:?}"));
        }
        self.nesting.admit(&described.head.node(), header.offset)?;
        if header.place.depth == 0 {
            self.top_offset = header.offset;
        }
        if let Some(ledger) = &mut self.ledger {
            ledger.begin(header, described.head.key(), prefix.descriptor);
        }
        let (framing, left) = (described.framing(), described.buffer_lens().iter().sum());
        let least = self.coded.map_or(left, |_| described.block_count() * Coded::MIN_FRAME_LEN);
        let (of, event) = match &described.head.parts.body {
            Outline::Tensor(spec) if !self.limits.input_holds(header.offset, least) => {
                (Content::Doomed(ContentCheck::for_spec(spec)), None)
            }
            Outline::Tensor(spec) => {
                (Content::Tensor(ContentCheck::for_spec(spec)), Some(Event::Head(described.head)))
            }
            Outline::Value(_) if left > 0 => {
                (Content::LongValue(Box::new((described, Vec::new()))), None)
            }
            outline => {
                if let Outline::Composite(_, Some(count)) = outline {
                    // Each member takes at least one frame.
                    let bytes = count.saturating_mul(ALIGNMENT as u64);
                    self.limits
                        .check_item_bytes(format_args!("a composite of {count} members"), bytes)?;
                }
                (Content::Tensor(None), Some(Event::Head(described.head)))
            }
        };
        self.begin_payload(prefix, Payload::new(framing, left, of))?;
        Ok(event)
    }

    #[inline]
    fn begin_payload(&mut self, prefix: &Prefix<'_>, payload: Payload) -> Result<()> {
        let (header, bytes) = (&prefix.header, payload.left);
        self.payload = Some(payload);
        self.limits.check_item_bytes("an item", bytes)?;
        self.cover(prefix)?;
        // Only this frame is sure to be cut short: a cancel may take the place of the next.
        self.check_fits(header)?;
        self.payload.take_if(|_| bytes == 0);
        Ok(())
    }

    fn data(&mut self, prefix: &Prefix<'_>) -> Result<()> {
        self.cover(prefix)?;
        match self.payload {
            // An input that has grown could complete it, and the tensor would pass unseen.
            Some(Payload { of: Content::Doomed(_), .. }) => self.check_fits(&prefix.header),
            _ => Ok(()),
        }
    }

    #[inline]
    fn check_fits(&self, header: &Header) -> Result<()> {
        let bytes = header.payload_len;
        match self.limits.input_len {
            Some(len) if !self.limits.input_holds(header.offset, bytes) => {
                let cause = format!(
                    "the stream is truncated: {bytes} declared bytes pass the limit of its length"
                );
                Err(self.cut(&cause).with_offset(len))
            }
            _ => Ok(()),
        }
    }

    /// Counts a frame toward the payload that is under way.
    #[inline]
    fn cover(&mut self, prefix: &Prefix<'_>) -> Result<()> {
        let payload = self.payload.as_mut().expect("a payload is under way");
        payload.frame_len = payload.framing.admit(&prefix.header)?;
        let (Some(ledger), 0) = (&mut self.ledger, self.index_offset) else { return Ok(()) };
        if let (Some(_), &[crc]) = (self.coded, prefix.table) {
            ledger.block(&prefix.header, u32::from_le_bytes(crc));
        }
        if payload.framing.left() == 0 {
            ledger.end(prefix.header.chain);
        }
        Ok(())
    }

    fn cancel(&mut self, header: &Header) -> Result<Event<'static>> {
        expect_bare(header, Place { owner: self.top_offset, ..Place::default() })?;
        self.payload = None;
        self.nesting.cancel();
        if let Some(ledger) = &mut self.ledger {
            ledger.cancel();
        }
        Ok(Event::Cancel)
    }

    fn index(&mut self, prefix: &Prefix<'_>) -> Result<()> {
        let header = &prefix.header;
        self.check_closed()?;
        let ledger = self
            .ledger
            .as_ref()
            .ok_or_else(|| error!(Invalid, "the preamble promised no index"))?;
        expect(
            header,
            Place { position: header.place.position, ..Place::default() },
            header.payload_len,
        )?;
        let audit = ledger.audit(header.place.position, parse::index(prefix.descriptor)?)?;
        let lens = audit.buffer_lens();
        (self.index_offset, self.coded) = (header.offset, None);
        let of = Content::Index(Box::new(audit));
        self.begin_payload(prefix, Payload::new(Framing::new(&lens), lens.iter().sum(), of))
    }

    fn end(&mut self, header: &Header) -> Result<Event<'static>> {
        self.check_closed()?;
        if self.ledger.is_some() && self.index_offset == 0 {
            return Err(error!(Invalid, "the index that the preamble promised is missing"));
        }
        let item_count = self.nesting.next_place().position;
        expect_bare(header, Place { depth: 0, owner: self.index_offset, position: item_count })?;
        Ok(Event::End(Summary { byte_len: header.end(), item_count, chain: header.chain }))
    }

    fn check_closed(&self) -> Result<()> {
        self.nesting.torn("the stream ends", false).map_or(Ok(()), Err)
    }
}

#[inline]
fn expect(header: &Header, place: Place, payload_len: u64) -> Result<()> {
    let (kind, found) = (header.kind, header.place);
    if found != place {
        return Err(error!(Invalid, "a frame of kind {kind} states {found:?}, not {place:?}"));
    }
    if header.payload_len != payload_len {
        return Err(error!(Invalid, "a frame of kind {kind} cannot have a payload"));
    }
    Ok(())
}

/// For the frames that are a header alone.
fn expect_bare(header: &Header, place: Place) -> Result<()> {
    if header.descriptor_len != 0 {
        return Err(error!(Invalid, "a frame of kind {} cannot have a descriptor", header.kind));
    }
    expect(header, place, 0)
}
