//! The conformance suite through the decoder, each view of the reader, the archive and the writer.

use std::fs::{self, File};
use std::io::Read;

use tensorwire_blocking_driver::*;

use crate::suite::{Case, Contents, all_cases, cases, cases_in, conforms};
use crate::support::{Choppy, encode};

/// Rebuilds items from heads and blocks. It allocates only for bytes that have come.
#[derive(Default)]
struct Collector {
    assembler: Assembler,
    tensor: Option<(Head, Vec<u8>)>,
    items: Vec<Item>,
}

impl Collector {
    fn push(&mut self, flat: Flat) {
        match flat {
            Flat::Head(head) if head.as_spec().is_some() => {
                self.tensor = Some((head, Vec::new()));
                self.block(&[]);
            }
            flat => self.items.extend(self.assembler.push(flat).unwrap()),
        }
    }

    fn block(&mut self, block: &[u8]) {
        let (head, payload) = self.tensor.as_mut().expect("a block belongs to a tensor");
        payload.extend_from_slice(block);
        let spec = head.as_spec().unwrap();
        if payload.len() as u64 == spec.byte_len() {
            let mut rest = &payload[..];
            let cut = |&len| Buffer::copy_from(rest.split_off(..len as usize).unwrap()).unwrap();
            let tensor = Tensor::new(spec.clone(), spec.buffer_lens().iter().map(cut)).unwrap();
            let item = head.with_body(tensor);
            self.tensor = None;
            self.push(Flat::Item(item));
        }
    }

    fn cancel(&mut self) {
        (self.assembler, self.tensor) = Default::default();
    }
}

/// Offers the decoder `piece` more bytes whenever it has stopped.
fn decode(wire: &[u8], piece: usize) -> Result<Contents> {
    let (mut decoder, mut collector, mut preamble) =
        (Decoder::default(), Collector::default(), None);
    let (mut start, mut end) = (0, 0);
    loop {
        let step = decoder.decode(&wire[start..end])?;
        start += step.consumed();
        match step.consumed() {
            0 if end == wire.len() => break,
            0 => end = wire.len().min(end + piece),
            _ => {}
        }
        match step.into_event() {
            Some(Event::Preamble(found)) => preamble = Some(found),
            Some(Event::Head(head)) => collector.push(head.into()),
            Some(Event::Block(block)) => collector.block(block),
            Some(Event::Close) => collector.push(Flat::Close),
            Some(Event::Cancel) => collector.cancel(),
            _ => {}
        }
    }
    decoder.finish(end - start)?;
    Ok((preamble.unwrap(), collector.items))
}

/// Takes the next step of one view, and says whether there was one.
type View<R> = fn(&mut Reader<R>, &mut Collector) -> Result<bool>;

fn trees(reader: &mut Reader<impl Read>, collector: &mut Collector) -> Result<bool> {
    Ok(reader.read_item()?.map(|item| collector.items.push(item)).is_some())
}

fn flats(reader: &mut Reader<impl Read>, collector: &mut Collector) -> Result<bool> {
    Ok(reader.read_flat()?.map(|flat| collector.push(flat)).is_some())
}

fn blocks(reader: &mut Reader<impl Read>, collector: &mut Collector) -> Result<bool> {
    let more = reader.read_head()?.map(|flat| collector.push(flat)).is_some();
    while collector.tensor.is_some() {
        collector.block(reader.read_block()?.expect("a tensor has all its blocks"));
    }
    Ok(more)
}

fn read<R: Read>(reader: Reader<R>, view: View<R>) -> Result<Contents> {
    let (mut reader, mut collector) = (reader.expecting_eof(), Collector::default());
    loop {
        match view(&mut reader, &mut collector) {
            Ok(true) => {}
            Ok(false) => return Ok((reader.preamble()?.clone(), collector.items)),
            Err(error) if error.kind() == ErrorKind::Cancelled => collector.cancel(),
            Err(error) => return Err(error),
        }
    }
}

#[test]
fn the_decoder_conforms_whole_and_byte_by_byte() {
    // The decoder stops at the end frame: what follows is its caller's business.
    let mut cases = all_cases();
    cases.retain(|case| case.statement["kind"] != "TrailingBytes");
    conforms(&cases, |case| decode(&case.wire, case.wire.len()));
    conforms(&cases, |case| decode(&case.wire, 1));
}

#[test]
fn each_view_of_the_reader_conforms_on_files_and_trickles() {
    let cases = all_cases();
    for view in [trees, flats, blocks] {
        conforms(&cases, |case| read(Reader::open(&case.path)?, view));
    }
    conforms(&cases, |case| read(Reader::from_slice(&case.wire), trees));
    for view in [trees, flats, blocks] {
        conforms(&cases, |case| read(Reader::new(Choppy::new(File::open(&case.path)?, 1)), view));
    }
}

/// Reads by blocks, and applies a delta's to the base that the statement names.
fn with_base(case: &Case, mut reader: Reader<impl Read>) -> Result<Contents> {
    let (mut collector, mut coder) = (Collector::default(), coding::Coder::new());
    let base_file = |name| case.path.with_file_name(format!("../valid/{name}.twr"));
    let base_items = |name| Reader::open(base_file(name))?.collect::<Result<Vec<_>>>();
    let bases = case.statement["base"].as_str().map_or(Ok(vec![]), base_items)?;
    let mut step = |collector: &mut Collector| {
        let Some(flat) = reader.read_head()? else { return Ok(false) };
        collector.push(flat);
        let base = bases.iter().find(|item| item.key() == reader.path().keys().last());
        let mut base = base.map_or(vec![], |item| item.buffers()[0].to_vec());
        while collector.tensor.is_some() {
            if reader.coding() == Some(Coding::Delta) {
                let block = reader.read_delta_block()?.unwrap();
                block.apply(&mut coder, &mut base[block.range()])?;
                collector.block(&base[block.range()]);
            } else {
                collector.block(reader.read_block()?.unwrap());
            }
        }
        Ok::<_, Error>(true)
    };
    loop {
        match step(&mut collector) {
            Ok(true) => {}
            Ok(false) => return Ok((reader.preamble()?.clone(), collector.items)),
            Err(error) if error.kind() == ErrorKind::Cancelled => collector.cancel(),
            Err(error) => return Err(error),
        }
    }
}

#[test]
fn the_reader_conforms_on_compressed_streams_and_deltas() {
    let folders = ["conformance/coded/valid", "conformance/coded/invalid"];
    let mut cases = Vec::from_iter(folders.into_iter().flat_map(cases_in));
    assert!(cases.len() >= 40);
    conforms(&cases, |case| with_base(case, Reader::open(&case.path)?));
    conforms(&cases, |case| with_base(case, Reader::new(Choppy::new(&case.wire[..], 1))));
    cases.retain(|case| case.statement["base"].is_null());
    conforms(&cases, |case| read(Reader::from_slice(&case.wire), trees));
}

#[test]
fn the_golden_streams_mean_what_they_did() {
    let cases = cases_in("golden");
    assert!(cases.len() >= 7);
    conforms(&cases, |case| read(Reader::open(&case.path)?, trees));
    conforms(&cases, load);
}

fn load(case: &Case) -> Result<Contents> {
    let archive = Archive::open(&case.path)?;
    Ok((archive.preamble().clone(), archive.load()?))
}

#[test]
fn the_archive_loads_and_finds_every_valid_item() {
    let cases = cases("valid");
    conforms(&cases, load);
    for Case { path, wire, .. } in &cases {
        let (archive, items) = (Archive::new(&wire[..]).unwrap(), decode(wire, 64).unwrap().1);
        let entries: Vec<_> = archive.entries().collect::<Result<_>>().unwrap();
        assert_eq!(entries.len(), items.iter().flat_map(Item::walk).count(), "{path:?}");
        for (entry, item) in entries.iter().zip(items.iter().flat_map(Item::walk)) {
            assert_eq!(archive.read(entry).unwrap(), *item, "{path:?}");
            let name = entry.path().name();
            let namesakes = entries.iter().filter(|other| other.path().name() == name).count();
            let found = archive.entry_by_name(&name).map(|e| e.offset()).map_err(|e| e.kind());
            let expected =
                if namesakes == 1 { Ok(entry.offset()) } else { Err(ErrorKind::Ambiguous) };
            assert_eq!(found, expected, "{path:?}");
        }
    }
}

#[test]
fn the_archive_loads_no_invalid_stream_and_reads_only_its_sound_items() {
    let mut faults = Vec::new();
    for Case { path, wire, .. } in cases("invalid") {
        let Ok(archive) = Archive::new(&wire[..]) else { continue };
        if archive.load().is_ok() {
            faults.push(format!("{path:?} loads"));
        }
        let sound: Vec<_> = Reader::new(&wire[..]).map_while(Result::ok).collect();
        let top_level = archive.entries().map_while(Result::ok).filter(|entry| entry.depth() == 0);
        for (position, entry) in top_level.enumerate() {
            if archive.read(&entry).is_ok_and(|item| sound.get(position) != Some(&item)) {
                faults.push(format!("{path:?} gives {}", entry.path()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Such an item is intact, so recovery must not write a file without it.
#[test]
fn recovery_refuses_what_needs_a_newer_reader() {
    let mut cases = cases("invalid");
    cases.retain(|case| case.statement["kind"] == "Unsupported");
    assert!(cases.len() >= 20);
    for Case { path, wire, .. } in cases {
        let refusal = Recovery::new(&wire[..]).err().map(|error| error.kind());
        assert_eq!(refusal, Some(ErrorKind::Unsupported), "{path:?}");
    }
}

#[test]
fn the_writer_reproduces_every_canonical_stream() {
    let folder = tempfile::tempdir().unwrap();
    let (mut cases, copy) = (cases("valid"), folder.path().join("copy.twr"));
    cases.retain(|case| case.statement["writer"].is_object());
    assert!(cases.len() >= 60);
    for Case { path, wire, statement } in cases {
        let (preamble, items) = decode(&wire, wire.len()).unwrap();
        let options = WriteOptions::default()
            .with_preamble(preamble)
            .with_index(statement["index"] == true)
            .with_block_bytes(statement["writer"]["block_size"].as_u64().unwrap() as u32);
        let written = match statement["writer"]["frame_size"].as_u64() {
            Some(bytes) => encode(&items, options.with_max_frame_bytes(bytes)),
            None => {
                let mut file = Writer::create_with(&copy, options, FileOptions::default()).unwrap();
                items.iter().for_each(|item| file.write_item(item).unwrap());
                file.finish().unwrap();
                fs::read(&copy).unwrap()
            }
        };
        assert!(written == wire, "{path:?}");
    }
}
