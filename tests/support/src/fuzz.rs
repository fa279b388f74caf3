use fastrand::Rng;

/// Pieces that parsers tend to trip on.
const TRICKY: &[&str] = &[
    "\"",
    "\\",
    ",",
    ";",
    ":",
    "/",
    "//",
    "..",
    "%",
    "%2e",
    "%00",
    "%ff",
    "[",
    "]",
    "{",
    "}",
    "@",
    "?",
    "#",
    "=",
    "&",
    " ",
    "\n",
    "\0",
    "é",
    "ſ",
    "🦀",
    "-1",
    "0",
    "1e999",
    "9223372036854775807",
    "18446744073709551616",
    "::",
];

/// Seeded mutations of `samples`: 3,000 of them, or `FUZZ_ROUNDS`.
pub fn mutations<'a>(samples: &'a [&'a str]) -> impl Iterator<Item = String> + 'a {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    (0..rounds).map(move |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut letters: Vec<char> = samples[rng.usize(..samples.len())].chars().collect();
        for _ in 0..rng.usize(1..5) {
            let start = rng.usize(..=letters.len());
            let end = letters.len().min(start + [0, 1, rng.usize(..12)][rng.usize(..3)]);
            let other = samples[rng.usize(..samples.len())];
            let replacement: Vec<char> = match rng.u8(..4) {
                0 => Vec::new(),
                1 => other.chars().skip(rng.usize(..=other.len())).take(rng.usize(..20)).collect(),
                _ => TRICKY[rng.usize(..TRICKY.len())].chars().collect(),
            };
            letters.splice(start..end, replacement);
        }
        letters.into_iter().collect()
    })
}
