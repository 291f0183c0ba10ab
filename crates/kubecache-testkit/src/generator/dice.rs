use std::ops::RangeInclusive;

/// The current time in the generated cluster, in Unix seconds. It is fixed so that the output is repeatable.
pub(super) const PRESENT: i64 = 1_780_000_000;

const NOUNS: &str = "access address agenda album answer approval article atlas backup banner basket beacon bonus \
    branch budget cabinet calendar carrier census channel charge circle cohort compass contract courier currency \
    dataset deposit dialog diary domain draft earnings emblem engine entry escrow estimate expense factory fare \
    filter folder freight gallery garage glossary harbor health history holiday inbox insurance issue journal \
    kiosk label lease lesson library lookup lounge margin meeting menu message mirror notice outbox package parcel \
    payroll permit photo planner playlist pledge portal premium presence preview project purchase recipe region \
    rental resume roster salary sensor shelf signal station survey tariff tender thread timeline trade transit \
    trial venue visitor voucher weather widget";

const ROLES: [&str; 12] = [
    "api", "worker", "gateway", "web", "reader", "writer", "relay", "service", "exporter", "planner", "ui",
    "store",
];

/// A seeded source of random names, ids, versions and times.
#[derive(Clone, Debug)]
pub(super) struct Dice(fastrand::Rng);

impl Dice {
    /// Each purpose gets its own random sequence, so that a change to one part of the generator leaves the
    /// others' output the same.
    pub(super) fn new(seed: u64, purpose: &str) -> Self {
        Self(fastrand::Rng::with_seed(
            purpose
                .bytes()
                .fold(seed, |mixed, byte| fastrand::Rng::with_seed(mixed ^ u64::from(byte)).u64(..)),
        ))
    }

    pub(super) fn seed(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub(super) fn between(&mut self, range: RangeInclusive<usize>) -> usize {
        // Drawing a `u32` gives the same numbers on every platform, which a `usize` would not.
        self.0.u32(*range.start() as u32..=*range.end() as u32) as usize
    }

    pub(super) fn percent(&mut self, chance: usize) -> bool {
        self.between(1..=100) <= chance
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.between(0..=choices.len() - 1)]
    }

    pub(super) fn noun(&mut self) -> &'static str {
        static LIST: std::sync::LazyLock<Vec<&str>> =
            std::sync::LazyLock::new(|| NOUNS.split_whitespace().collect());
        self.pick(&LIST)
    }

    pub(super) fn service_name(&mut self) -> String {
        let qualifier = if self.percent(50) { format!("{}-", self.noun()) } else { String::new() };
        format!("{qualifier}{}-{}", self.noun(), self.pick(&ROLES))
    }

    fn text(&mut self, alphabet: &[u8], length: usize) -> String {
        (0..length).map(|_| char::from(self.pick(alphabet))).collect()
    }

    pub(super) fn hex(&mut self, length: usize) -> String {
        self.text(b"0123456789abcdef", length)
    }

    /// A random suffix such as controllers append to a name.
    pub(super) fn suffix(&mut self, length: usize) -> String {
        self.text(b"bcdfghjklmnpqrstvwxz2456789", length)
    }

    pub(super) fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|length| self.hex(length)).join("-")
    }

    pub(super) fn version(&mut self) -> String {
        format!("{}.{}.{}", self.between(0..=9), self.between(0..=60), self.between(0..=20))
    }

    /// A random time within `days` days before `PRESENT`.
    pub(super) fn past(&mut self, days: usize) -> i64 {
        PRESENT - self.between(600..=days * 86_400) as i64
    }
}

pub(super) fn timestamp(unix_seconds: i64) -> String {
    jiff::Timestamp::from_second(unix_seconds).unwrap_or_default().to_string()
}
