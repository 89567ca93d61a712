//! Fills a folder with seeds for each target, from `testdata/` and from our own writers.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tensorwire_checkpoint::{Catalog, State};
use tensorwire_codec::{
    Composite, DType, Flat, Head, Item, Rule, SIGNATURE, Tensor, TensorSpec, Value,
};
use tensorwire_convert::{ConvertOptions, Input, convert_to_writer};
use tensorwire_exchange::checkpoint::{SaveOptions, Writer};
use tensorwire_fuzz::sketch;
use tensorwire_mesh::{DistArray, Placement};

const MAX_SEED_BYTES: usize = 20_000;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: seed FOLDER")?);
    let save = |target: &str, seed: &[u8]| -> io::Result<()> {
        let name = format!("{:08x}", crc32fast::hash(seed));
        fs::create_dir_all(folder.join(target))?;
        fs::write(folder.join(target).join(name), &seed[..seed.len().min(MAX_SEED_BYTES)])
    };
    let texts: [&[u8]; 4] =
        [b"\0\x89TWH\x01", b"\x01{dp=2,tp=3}", b"\x02replicate,shard:0", b"\x04TWRK\x01\0"];
    texts.into_iter().try_for_each(|seed| save("messages", seed))?;
    save("messages", &[vec![5], manifest()?].concat())?;
    save("messages", &[vec![4], catalog()?].concat())?;
    for (end, seed) in (0..).zip(tensorwire_exchange::fuzzing::live_seeds()?) {
        save("live", &[vec![end], seed].concat())?;
    }
    let testdata = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata");
    for source in ["cases", "cases/tiny-llm", "conformance/valid", "conformance/invalid"] {
        for entry in fs::read_dir(testdata.join(source))? {
            let path = entry?.path();
            let Ok(bytes) = fs::read(&path) else { continue };
            let converted = |format: &str| {
                let options = ConvertOptions::default().with_format(format.parse().ok());
                let mut output = Vec::new();
                convert_to_writer(Input::new(&path), &mut output, &options).ok().map(|_| output)
            };
            let is_ours = bytes.starts_with(&SIGNATURE);
            if let Some(stream) = if is_ours { Some(bytes.clone()) } else { converted("twr") } {
                save("decoder", &stream)?;
                if let Some(sketch) = sketch::of(&stream) {
                    save("repaired", &sketch)?;
                    save("archive", &[&[0; 4], &sketch[..]].concat())?;
                }
            }
            for file in ["hrry", "hurray-stream"].into_iter().filter_map(converted) {
                save("hurray", &file)?;
            }
            // The second of a pair is without its length field, which the target then supplies.
            let from = |at| bytes.get(at..).unwrap_or_default();
            let (target, seeds) = match path.extension().and_then(|extension| extension.to_str()) {
                Some("safetensors") => ("safetensors", [from(0), from(8)]),
                Some("json") if path.to_string_lossy().contains("index") => {
                    ("safetensors", [from(0); 2])
                }
                Some("npy") => ("numpy", [from(0), from(10)]),
                Some("npz") => ("numpy", [from(0); 2]),
                Some("hrry") => ("hurray", [from(0); 2]),
                _ => continue,
            };
            seeds.into_iter().try_for_each(|seed| save(target, seed))?;
        }
    }
    for source in ["conformance/coded/valid", "conformance/coded/invalid", "golden/coded"] {
        for entry in fs::read_dir(testdata.join(source))? {
            let sketch = sketch::of(&fs::read(entry?.path())?);
            sketch.map_or(Ok(()), |sketch| save("compress_delta_stream", &sketch))?;
        }
    }
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..100 {
        save("round_trip", &(0..rng.usize(..400)).map(|_| rng.u8(..)).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// What the second of two ranks declares in a save.
fn catalog() -> Result<Vec<u8>, Box<dyn Error>> {
    let head = Head::keyed("w", TensorSpec::new(DType::UInt8, [2])?);
    let halves = DistArray::new(&[2], &"x=2".parse()?, &[Placement::Shard(0)])?;
    let own = State::per_rank(Item::keyed("seed", Value::from(1)));
    Ok(borsh::to_vec(&Catalog::new(&[State::sharded(head, halves, []), own], &[1])?)?)
}

/// The sketch of a small checkpoint's manifest.
fn manifest() -> Result<Vec<u8>, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let mut writer = Writer::create(&folder, 4, &SaveOptions::default())?;
    let tensor = Item::keyed("w", Tensor::zeroed(DType::Float32, [5, 4])?);
    let placements = Placement::parse_list("shard:0,shard:1")?;
    writer.write_sharded(&tensor, &DistArray::new(&[5, 4], &"a=2,b=2".parse()?, &placements)?)?;
    let members = [Item::new(Value::from(7)), Item::new(Tensor::zeroed(DType::Int4, [3])?)];
    writer.write_flat(&Flat::Item(Item::keyed("rest", Composite::new(Rule::List, members)?)))?;
    writer.finish()?;
    let manifest = fs::read(folder.path().join("manifest.twr"))?;
    Ok(sketch::of(&manifest).ok_or("the manifest has no sketch")?)
}
