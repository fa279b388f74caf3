//! The benchmarks. `docs/benchmarks.md` gives the method and the figures.
//!
//! Arguments name the sections to run; with none, all but `soak` run. `ROUNDS` (5, or 15) and `SECONDS` (1)
//! set the length of each comparison, and `ONLY` picks the comparisons whose title contains it.

mod contenders;
mod faults;
mod gateway;
mod http;
mod in_process;
mod load;
mod report;
mod shared;

const SECTIONS: &[(&str, fn())] = &[
    ("redis", shared::fixed_window),
    ("algorithms", shared::algorithms),
    ("latency", shared::lone_caller),
    ("cluster", shared::cluster),
    ("memory", in_process::run),
    ("http", http::run),
    ("gateway", gateway::run),
    ("faults", faults::run),
    ("soak", faults::soak),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [command, kind, port] = &arguments[..]
        && command == "serve"
    {
        return http::serve(kind, port.parse().unwrap());
    }
    let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
    assert!(arguments.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
    if let [chosen] = &arguments[..] {
        println!("\n# {chosen}");
        return SECTIONS.iter().filter(|(name, _)| name == chosen).for_each(|(_, run)| run());
    }
    // Each section installs a limiter and pins threads, so each gets a process.
    for name in names {
        if arguments.iter().any(|chosen| chosen == name) || arguments.is_empty() && name != "soak" {
            assert!(std::process::Command::new(std::env::current_exe().unwrap()).arg(name).status().unwrap().success());
        }
    }
}
