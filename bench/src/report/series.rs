//! One row's outcomes over several runs. A ratio holds only within a run, so it is the ratios that
//! have a median.

use crate::measure::{Against, Heading, Outcome};

pub(crate) struct Series(Vec<Outcome>);

impl Series {
    /// Puts the outcomes of each row together, in the order of the first run.
    pub(crate) fn of(outcomes: Vec<Outcome>) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        for outcome in outcomes {
            match rows.iter_mut().find(|row| row.heading().name() == outcome.heading.name()) {
                Some(row) => row.0.push(outcome),
                None => rows.push(Self(vec![outcome])),
            }
        }
        rows
    }

    pub(super) fn heading(&self) -> &Heading {
        &self.0[0].heading
    }

    pub(super) fn systems(&self) -> impl Iterator<Item = &'static str> {
        self.0[0].timings.iter().map(|timing| timing.system)
    }

    pub(super) fn ratio(&self) -> Option<f64> {
        median(self.0.iter().filter_map(Outcome::ratio))
    }

    /// The lowest and the highest ratio, if there are two.
    pub(super) fn range(&self) -> Option<(f64, f64)> {
        let ratios = sorted(self.0.iter().filter_map(Outcome::ratio));
        let [low, .., high] = ratios[..] else { return None };
        Some((low, high))
    }

    /// The median of a system's best times.
    pub(super) fn time(&self, system: &'static str) -> Option<f64> {
        median(self.0.iter().filter_map(|run| Some(run.find(Against::System(system))?.best)))
    }

    /// Who the ratio was against most often.
    pub(super) fn rival(&self) -> &str {
        let timings = self.0.iter().filter_map(|run| run.find(run.heading.against));
        let names = timings.map(|it| it.smaller.as_ref().map_or(it.system, |(name, _)| name));
        let count = |name: &&str| names.clone().filter(|other| other == name).count();
        names.clone().max_by_key(count).unwrap_or_default()
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values = sorted(values);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}
