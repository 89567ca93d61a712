//! `stats`: what each tensor's numbers are like.

use std::fmt;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use tensorwire_codec::{Brief, DType, Head, ItemPath, Layout, TensorSpec};

use super::moments::Moments;
use crate::error::error;
use crate::flat::{self, Chunks, Doubles, Elements};
use crate::select::Picker;
use crate::twr::Access;
use crate::{Input, Result, hurray, show, walk};

const BINS: usize = 16;
/// A histogram of eight heights needs no more elements than this.
const SAMPLES: u64 = 4096;

/// The statistics of an input's tensors, in stored order. `Display` gives a line for each.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// One for each tensor.
    pub tensors: Vec<TensorStats>,
}

/// One tensor's statistics, computed in `f64`. A complex element counts by its magnitude, and a
/// quantized one by the number that it stands for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TensorStats {
    /// Where the tensor is.
    pub path: ItemPath,
    /// Whether its elements cannot be read as numbers, so that nothing else here is known.
    pub is_opaque: bool,
    /// Its finite elements, if it has any.
    pub finite: Option<Moments>,
    /// How many elements are NaN.
    pub nans: u64,
    /// How many are infinite.
    pub infinities: u64,
    /// The index of the first of either.
    pub first_not_finite: Option<Vec<u64>>,
    /// How a sample of the finite elements falls into equal steps from the lowest to the highest.
    histogram: [u16; BINS],
}

/// Reads the tensors of `input` whose whole names match one of `only`; with no globs, all.
pub fn stats(mut input: Input, only: &[String]) -> Result<Stats> {
    let mut walk = input.open(if only.is_empty() { Access::Stream } else { Access::Random })?;
    let mut picker = Picker::new(only, None);
    let tensors = walk::collect(&mut walk, |walk, head| {
        let (head, is_wanted) = picker.pick(walk, head)?;
        let Some(stored) = head.whole_spec() else { return Ok(None) };
        let path = walk.path_to_name()?;
        let found = is_wanted.then(|| read(walk, &head, stored, &path)).transpose();
        let found = found.map_err(|error| error.with_path(path.clone()))?;
        walk.skip_members()?;
        Ok(found.map(|found| TensorStats { path, ..found }))
    })?;
    picker.finish()?;
    flat::by_name(tensors.iter().map(|tensor| &tensor.path))
        .map_err(|e| walk.context().locate(e))?;
    Ok(Stats { tensors })
}

fn read(
    walk: &mut walk::Walk,
    head: &Head,
    stored: &TensorSpec,
    path: &ItemPath,
) -> Result<TensorStats> {
    let is_foreign =
        matches!(stored.layout(), Layout::Extension { name, .. } if name != hurray::LAYOUT);
    if is_foreign || hurray::is_opaque(stored) || matches!(stored.dtype(), DType::Extension(_)) {
        return Ok(TensorStats { is_opaque: true, ..TensorStats::default() });
    }
    if stored.quantization().is_some() {
        let real = flat::densify(walk, head)?.dequantize(&walk.context().limits)?;
        return measure(Elements::held(walk, real), &DType::Float32, stored.shape());
    }
    measure(Elements::new(walk, head, path)?, show::dtype(stored.dtype()), stored.shape())
}

fn measure(elements: Elements<'_>, dtype: &DType, shape: &[u64]) -> Result<TensorStats> {
    let (total, mut doubles) = (shape.iter().product::<u64>(), Doubles::new(dtype));
    let (is_complex, mut start) = (doubles.parts() == 2, 0);
    // One element from each stretch, at a place that wanders so as not to follow a column.
    let stretch = total.div_ceil(SAMPLES).max(1);
    let wander =
        |n: u64| (u128::from(n.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * u128::from(stretch)) >> 64;
    let mut sampled = (0..SAMPLES).map(|n| n * stretch + wander(n) as u64).peekable();
    let (mut stats, mut sample) = (TensorStats::default(), Vec::new());

    Chunks::for_each(elements, doubles.byte_len(Doubles::CHUNK as usize), |packed| {
        let count = Doubles::CHUNK.min(total - start);
        let (mut numbers, magnitudes): (_, Vec<_>);
        numbers = doubles.read(packed, count as usize)?;
        if is_complex {
            magnitudes = numbers.as_chunks().0.iter().map(magnitude).collect();
            numbers = &magnitudes;
        }
        while let Some(position) = sampled.next_if(|&position| position < start + count) {
            sample.push(f64::from_le_bytes(numbers[(position - start) as usize]));
        }
        let chunk =
            Moments::of(numbers).or_else(|| Moments::of(&stats.sift(numbers, start, shape)));
        stats.finite = [stats.finite, chunk].into_iter().flatten().reduce(Moments::merge);
        start += count;
        Ok(())
    })?;

    if let Some(Moments { min, max, .. }) = stats.finite {
        // A sample may miss the outliers, but the two ends are known to be there.
        let ends = if stretch > 1 { &[min, max][..] } else { &[] };
        for number in sample.iter().filter(|number| number.is_finite()).chain(ends) {
            let place =
                if min == max { 0.5 } else { (number / 2.0 - min / 2.0) / (max / 2.0 - min / 2.0) };
            stats.histogram[((place * BINS as f64) as usize).min(BINS - 1)] += 1;
        }
    }
    Ok(stats)
}

fn magnitude(parts: &[[u8; 8]; 2]) -> [u8; 8] {
    let [real, imaginary] = parts.map(f64::from_le_bytes);
    match real.hypot(imaginary) {
        _ if real.is_nan() || imaginary.is_nan() => f64::NAN,
        size if real.is_finite() && imaginary.is_finite() => size.min(f64::MAX),
        size => size,
    }
    .to_le_bytes()
}

impl TensorStats {
    /// Counts those of `numbers` that are not finite, and gives the others.
    fn sift(&mut self, numbers: &[[u8; 8]], start: u64, shape: &[u64]) -> Vec<[u8; 8]> {
        let mut finite = Vec::with_capacity(numbers.len());
        for (position, &bytes) in (start..).zip(numbers) {
            match f64::from_le_bytes(bytes) {
                number if number.is_nan() => self.nans += 1,
                number if number.is_infinite() => self.infinities += 1,
                _ => {
                    finite.push(bytes);
                    continue;
                }
            }
            self.first_not_finite.get_or_insert_with(|| flat::coordinates(position, shape));
        }
        finite
    }

    fn counts(&self) -> [Option<u64>; 3] {
        let zeros = self.finite.map_or(0, |finite| finite.zeros);
        [zeros, self.nans, self.infinities].map(|count| (!self.is_opaque).then_some(count))
    }

    fn figures(&self) -> [Option<f64>; 4] {
        let figures = self.finite.map(|Moments { min, max, mean, std, .. }| [min, max, mean, std]);
        figures.map_or([None; 4], |figures| figures.map(Some))
    }

    fn cells(&self) -> Vec<String> {
        const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let tallest = self.histogram.iter().copied().fold(1, u16::max);
        let bars =
            self.histogram.map(|count| BARS[(8 * usize::from(count)).div_ceil(tallest.into())]);
        let figures = self.figures().map(|figure| figure.map(rounded));
        let counts = self.counts().map(|count| count.map(|count| count.to_string()));
        let numbers = figures.into_iter().chain(counts).map(|cell| cell.unwrap_or("-".into()));
        let name = Brief(&self.path).to_string();
        [name].into_iter().chain(numbers).chain([String::from_iter(bars)]).collect()
    }
}

/// A whole number as it is, and any other to four digits.
fn rounded(number: f64) -> String {
    match number.abs() {
        size if size.fract() == 0.0 && size < 1e9 => number.to_string(),
        size @ 1e-3..1e4 => format!("{number:.*}", (3.0 - size.log10().floor()) as usize),
        _ => format!("{number:.3e}"),
    }
}

impl Stats {
    /// Fails, naming the first tensor at fault, if any has a NaN or an infinity.
    pub fn check_finite(&self) -> Result<()> {
        let mut at_fault =
            self.tensors.iter().filter_map(|t| Some((t, t.first_not_finite.as_ref()?)));
        let Some((TensorStats { path, nans, infinities, .. }, index)) = at_fault.next() else {
            return Ok(());
        };
        let more = match at_fault.count() as u64 {
            0 => String::new(),
            count => format!("; likewise {}", show::counted(count, "more tensor")),
        };
        Err(error!(
            Invalid,
            "'{}' is not finite: {nans} NaN and {infinities} inf, first at {index:?}{more}",
            Brief(path)
        ))
    }

    /// Writes `{"tensors": {NAME: {"min", "max", "mean", "std", "zeros", "nan", "inf"}}}` and a
    /// newline. What is not known is `null`.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<'a> {
            #[serde(serialize_with = "by_name")]
            tensors: &'a [TensorStats],
        }

        fn by_name<S: Serializer>(tensors: &[TensorStats], to: S) -> Result<S::Ok, S::Error> {
            to.collect_map(tensors.iter().map(|tensor| {
                let ([min, max, mean, std], [zeros, nan, inf]) =
                    (tensor.figures(), tensor.counts());
                let entry = serde_json::json!({
                    "min": min, "max": max, "mean": mean, "std": std,
                    "zeros": zeros, "nan": nan, "inf": inf,
                });
                (tensor.path.name(), entry)
            }))
        }

        show::write_json(out, &Document { tensors: &self.tensors })
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TITLES: [&str; 9] =
            ["name", "min", "max", "mean", "std", "zeros", "nan", "inf", "histogram"];
        let titles = || TITLES.map(String::from).to_vec();
        let rows = || std::iter::once(titles()).chain(self.tensors.iter().map(TensorStats::cells));
        let mut widths = [0; TITLES.len()];
        for row in rows() {
            widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = show::width(&cell).max(*width));
        }
        rows().try_for_each(|row| {
            let mut line = show::padded(&row[0], widths[0]);
            line.extend((1..8).map(|column| format!("  {:>1$}", row[column], widths[column])));
            writeln!(f, "{}", format!("{line}  {}", row[8]).trim_end())
        })
    }
}
