//! Rows, their cases, and how they are sampled.
//!
//! Every case first runs once with all its data checked, untimed. Then the cases take turns, so that
//! a noisy moment hits them alike: all in the first heat, those that the ratio compares in a second,
//! and those that can still decide it in the finals.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub(crate) const OURS: &str = "tensorwire";
pub(crate) const RAW: &str = "raw";
pub(crate) const PEERS: [&str; 3] = ["hurray", "arrow", "safetensors"];

const MIN_FINALS: usize = 3;
/// A rival that is this many times slower than another in the heats cannot be the best.
const OUTCLASSED: f64 = 1.5;

/// How much of the received data a trial compares with what was sent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Check {
    /// All of it, even if that spoils the time.
    Everything,
    /// What is left once the timer has stopped.
    Afterwards,
}

/// One way for one system to do a row's work. A system may enter several; its fastest counts.
pub(crate) struct Case {
    system: &'static str,
    /// Where it is not the row's: the workload's name, and its size as a share of the row's.
    smaller: Option<(String, f64)>,
    once: bool,
    trial: Box<dyn FnMut(Check) -> Result<Duration>>,
    times: Vec<Duration>,
}

impl Case {
    /// `trial` does the work once, checks the result, and returns the time of the work alone.
    pub(crate) fn new(
        system: &'static str,
        trial: impl FnMut(Check) -> Result<Duration> + 'static,
    ) -> Self {
        Self { system, smaller: None, once: false, trial: Box::new(trial), times: Vec::new() }
    }

    /// Marks the case as the one that [`Against::Smaller`] means, with `share` of the row's work.
    pub(crate) fn smaller(self, workload: &str, share: f64) -> Self {
        Self { smaller: Some((workload.into(), share)), ..self }
    }

    /// With `true`, the first trial is the only one: for a case that takes seconds, and that checks
    /// nothing inside its timer.
    pub(crate) fn once(self, once: bool) -> Self {
        Self { once, ..self }
    }

    fn run(&mut self, check: Check) -> Result<Duration> {
        (self.trial)(check).context(self.system)
    }

    fn best(&self) -> Option<&Duration> {
        self.times.iter().min()
    }

    fn is_variant_of(&self, other: &Self) -> bool {
        (self.system, &self.smaller) == (other.system, &other.smaller)
    }
}

/// Whose time is divided by ours.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Against {
    System(&'static str),
    BestPeer,
    /// Our own, for the same amount of work, on a smaller workload.
    Smaller,
}

impl Against {
    fn includes(self, system: &str, is_smaller: bool) -> bool {
        match self {
            Self::System(other) => system == other && !is_smaller,
            Self::BestPeer => PEERS.contains(&system),
            Self::Smaller => system == OURS && is_smaller,
        }
    }
}

/// What a row is.
#[derive(Clone)]
pub(crate) struct Heading {
    pub(crate) workload: String,
    pub(crate) path: &'static str,
    pub(crate) against: Against,
    pub(crate) title: Option<&'static str>,
}

impl Heading {
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.workload, self.path)
    }
}

pub(crate) struct Row {
    heading: Heading,
    /// Called only if the row is to run, since it makes the data.
    cases: Box<dyn FnOnce() -> Result<Vec<Case>>>,
}

impl Row {
    pub(crate) fn new(
        workload: impl Into<String>,
        path: &'static str,
        against: Against,
        cases: impl FnOnce() -> Result<Vec<Case>> + 'static,
    ) -> Self {
        let workload = workload.into();
        let heading = Heading { workload, path, against, title: None };
        Self { heading, cases: Box::new(cases) }
    }

    /// Puts the row in the chart, under these words.
    pub(crate) fn titled(mut self, title: &'static str) -> Self {
        self.heading.title = Some(title);
        self
    }

    pub(crate) fn name(&self) -> String {
        self.heading.name()
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        [&self.heading.workload, self.heading.path, &self.name()].contains(&name)
    }

    /// Samples the cases of `systems`, or all if it is empty. The finals last about `budget`.
    pub(crate) fn measure(self, budget: Duration, systems: &[String]) -> Result<Outcome> {
        let Self { heading, cases } = self;
        let (mut cases, mut done) = (cases()?, Vec::new());
        cases.retain(|case| systems.is_empty() || systems.iter().any(|name| name == case.system));
        for case in &mut cases {
            let time = case.run(Check::Everything)?;
            case.times.extend(case.once.then_some(time));
        }
        done.extend(cases.extract_if(.., |case| case.once));
        run_round(&mut cases, 0)?;

        let is_rival = |case: &Case| heading.against.includes(case.system, case.smaller.is_some());
        let is_needed = |case: &Case| [OURS, RAW].contains(&case.system) || !systems.is_empty();
        done.extend(cases.extract_if(.., |case| !is_needed(case) && !is_rival(case)));
        run_round(&mut cases, 1)?;

        let mut finalists = fastest_variants(cases);
        let leader = finalists.iter().find(|case| is_rival(case)).and_then(Case::best);
        let bound = leader.map(|time| time.mul_f64(OUTCLASSED));
        done.extend(
            finalists.extract_if(.., |case| !is_needed(case) && case.best() > bound.as_ref()),
        );
        // The heats only select: a system with many variants had that many more chances of luck.
        finalists.iter_mut().for_each(|case| case.times.clear());
        let (start, mut round) = (Instant::now(), 0);
        while !finalists.is_empty() && (round < MIN_FINALS || start.elapsed() < budget) {
            run_round(&mut finalists, round)?;
            round += 1;
        }
        done.append(&mut finalists);
        let timings = fastest_variants(done).into_iter().map(Timing::of).collect();
        Ok(Outcome { heading, timings })
    }
}

/// Each round starts with another case, so that none always inherits the same one's caches.
fn run_round(cases: &mut [Case], round: usize) -> Result<()> {
    for turn in 0..cases.len() {
        let case = &mut cases[(round + turn) % cases.len()];
        let time = case.run(Check::Afterwards)?;
        case.times.push(time);
    }
    Ok(())
}

/// Each system's fastest variant, fastest first.
fn fastest_variants(mut cases: Vec<Case>) -> Vec<Case> {
    cases.sort_by(|a, b| a.best().cmp(&b.best()));
    let mut fastest: Vec<Case> = Vec::new();
    for case in cases {
        if !fastest.iter().any(|other| case.is_variant_of(other)) {
            fastest.push(case);
        }
    }
    fastest
}

/// One system's times, in seconds.
pub(crate) struct Timing {
    pub(crate) system: &'static str,
    pub(crate) smaller: Option<(String, f64)>,
    pub(crate) best: f64,
    pub(crate) median: f64,
}

impl Timing {
    fn of(Case { system, smaller, mut times, .. }: Case) -> Self {
        times.sort();
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
        Self { system, smaller, best: times[0].as_secs_f64(), median: median.as_secs_f64() }
    }
}

pub(crate) struct Outcome {
    pub(crate) heading: Heading,
    /// Fastest first.
    pub(crate) timings: Vec<Timing>,
}

impl Outcome {
    pub(crate) fn find(&self, who: Against) -> Option<&Timing> {
        self.timings.iter().find(|timing| who.includes(timing.system, timing.smaller.is_some()))
    }

    /// Whether some system took seconds, by which noise is of no account.
    pub(crate) fn is_slow(&self) -> bool {
        self.timings.iter().any(|timing| timing.best > 2.0)
    }

    /// The other's best time divided by ours, so that above 1 we are faster.
    pub(crate) fn ratio(&self) -> Option<f64> {
        let (ours, other) = (self.find(Against::System(OURS))?, self.find(self.heading.against)?);
        Some(other.best / other.smaller.as_ref().map_or(1.0, |(_, share)| *share) / ours.best)
    }
}

/// Runs `work`, and returns its result with the time that it took.
pub(crate) fn timed<T, E: Into<anyhow::Error>>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<(T, Duration)> {
    let start = Instant::now();
    let result = std::hint::black_box(work());
    let time = start.elapsed();
    Ok((result.map_err(Into::into)?, time))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A case that reports `millis`, or a time too good to be true while it checks everything.
    fn taking(system: &'static str, millis: u64) -> Case {
        Case::new(system, move |check| {
            Ok(Duration::from_millis(if check == Check::Everything { 1 } else { millis }))
        })
    }

    #[test]
    fn luck_in_a_heat_does_not_count() {
        let mut times = [100, 10].into_iter().chain([100; 10]).map(Duration::from_millis);
        let lucky = Case::new(RAW, move |_| times.next().context("too many trials"));
        let row = Row::new("w", "p", Against::System(RAW), || Ok(vec![lucky, taking(OURS, 100)]));
        assert_eq!(row.measure(Duration::ZERO, &[]).unwrap().ratio(), Some(1.0));
    }

    #[test]
    fn the_ratio_is_the_fastest_rival_over_us() {
        let cases = || {
            let peers = [taking("arrow", 400), taking("hurray", 300), taking("safetensors", 2000)];
            let raw = [taking(RAW, 80), taking(RAW, 50)];
            let ours = [taking(OURS, 100), taking(OURS, 8).smaller("tenth", 0.1)];
            Ok(peers.into_iter().chain(raw).chain(ours).collect())
        };
        for (against, ratio) in
            [(Against::System(RAW), 0.5), (Against::BestPeer, 3.0), (Against::Smaller, 0.8)]
        {
            let outcome = Row::new("w", "p", against, cases).measure(Duration::ZERO, &[]).unwrap();
            assert!((outcome.ratio().unwrap() - ratio).abs() < 1e-9);
            assert_eq!(outcome.timings.len(), 6);
        }
    }
}
