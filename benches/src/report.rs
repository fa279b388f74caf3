//! Alternating rounds, and a table of their medians.

use std::{env, time::Duration};

/// One contender's figures for one round.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub per_second: f64,
    pub passed_percent: f64,
    pub p99_micros: Option<f64>,
    pub redis_micros: Option<f64>,
    pub server_micros: Option<f64>,
}

pub type Contender<'a> = (&'a str, Box<dyn FnMut() -> Sample + 'a>);

pub fn round_length() -> Duration {
    Duration::from_secs(env::var("SECONDS").map_or(1, |seconds| seconds.parse().unwrap()))
}

pub fn is_chosen(title: &str) -> bool {
    env::var("ONLY").map_or(true, |only| title.contains(&only))
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// Prints a table, and returns the median ratio of the first contender to each.
pub fn compare(title: &str, contenders: Vec<Contender<'_>>) -> Option<Vec<f64>> {
    compare_over(5, title, contenders)
}

/// For whole requests, where the differences are smaller than the noise of five rounds.
pub fn compare_closely(title: &str, contenders: Vec<Contender<'_>>) {
    compare_over(15, title, contenders);
}

fn compare_over(rounds: usize, title: &str, mut contenders: Vec<Contender<'_>>) -> Option<Vec<f64>> {
    if !is_chosen(title) {
        return None;
    }
    let count = env::var("ROUNDS").map_or(rounds, |rounds| rounds.parse().unwrap());
    let rounds: Vec<Vec<Sample>> = (0..count).map(|_| contenders.iter_mut().map(|(_, run)| run()).collect()).collect();
    let ratio = |index: usize| median(rounds.iter().map(|round| round[0].per_second / round[index].per_second));

    println!(
        "\n## {title}\n\n| | per second | first row is | p99, µs | Redis CPU, µs | server CPU, µs | passed |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (index, (name, _)) in contenders.iter().enumerate() {
        let column = |field: fn(&Sample) -> Option<f64>, digits: usize| {
            median(rounds.iter().filter_map(|round| field(&round[index])))
                .map_or(String::new(), |value| format!("{value:.digits$}"))
        };
        println!(
            "| {name} | {}k | {:.2}x | {} | {} | {} | {}% |",
            column(|sample| Some(sample.per_second / 1000.0), 1),
            ratio(index).unwrap(),
            column(|sample| sample.p99_micros, 1),
            column(|sample| sample.redis_micros, 2),
            column(|sample| sample.server_micros, 1),
            column(|sample| Some(sample.passed_percent), 1),
        );
    }
    (0..contenders.len()).map(ratio).collect()
}
