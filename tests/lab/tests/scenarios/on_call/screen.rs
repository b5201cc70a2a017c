//! The screens of `berth status` that are kept in `screens/`. `BERTH_UPDATE_SCREENS=1` writes them anew.

use std::time::{Duration, Instant};

use berth_lab::harness::Lab;
use regex_lite::Regex;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/on_call/screens");
/// A screen is written once it has stayed the same for this long.
const STEADY: Duration = Duration::from_secs(12);

/// All that differs from run to run, such as who leads, and which of an agent's calls failed first.
const VARYING: [(&str, &str); 17] = [
    (r"(?m)^Notice .*\n", ""),
    (r"(?m)^(Restore|Proven) +(any point|revision|not yet|\d).*", "$1 ..."),
    (r"etcd-\d has saved revision \d+", "BERTH has saved revision N"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
    (r"\b(i|vol|eni)-[0-9a-f]{17}\b", "$1-ID"),
    (r"cluster [0-9a-f]{8,16}\b", "cluster ID"),
    (r"\b198\.1[89]\.\d+\.\d+\b", "IP"),
    (r"etcd \d\.\d+\.\d+", "etcd VERSION"),
    (r"  (leader|follower)  ", "  voter  "),
    (r"[\d.]+\w*B/([\d.]+\w*B|\?)/", "SIZE/SIZE/"),
    (r"  \d+ +SIZE", "  N  SIZE"),
    // The time of a sync is known only once one has been sampled.
    (r"  \d+% +(\d+ms|\?)", "  N%  SYNC"),
    (r"(?m)  (\d+(ms|[smhd]))+(  |$| \()", "  SPAN$3"),
    (r"(  SPAN +)(\d+[smhd])+", "${1}SPAN"),
    (r"\b(\d+[smhd])+ (ago|left|more)", "SPAN $2"),
    // A member on a stalled volume still gives its figures, unless it was committing when that began.
    (r"(?m)IP +(not serving|waiting) +\S+ +\S+ +\? +\S+ +SPAN$", "IP  STALLED"),
    (r"ec2:Describe\w+", "ec2:DESCRIBE"),
];

fn normalised(screen: &str) -> String {
    let replace =
        |text: String, (pattern, with): &(&str, &str)| Regex::new(pattern).unwrap().replace_all(&text, *with).into();
    // Twice, since neighbouring cells share the gap that marks them. The columns' widths go with what they held.
    let text = VARYING.iter().chain(&VARYING).fold(screen.to_owned(), replace);
    replace(text, &(r"  +", "  "))
}

/// Waits until the screen is the kept one, and its steps have these codes.
#[track_caller]
pub fn wait_screen(lab: &Lab, name: &str, codes: &[&str]) {
    let path = format!("{FOLDER}/{name}.txt");
    let look = || normalised(&lab.berth(&["status"]).stdout);
    lab.wait_status(&format!("the steps {codes:?}"), |status| {
        status.json["next"].as_array().into_iter().flatten().map(|step| &step["code"]).eq(codes)
    });
    if std::env::var_os("BERTH_UPDATE_SCREENS").is_some() {
        let (mut last, mut since) = (look(), Instant::now());
        lab.wait_until("a steady screen", || {
            if std::mem::replace(&mut last, look()) != last {
                since = Instant::now();
            }
            since.elapsed() > STEADY
        });
        std::fs::create_dir_all(FOLDER).unwrap();
        return std::fs::write(path, last).unwrap();
    }
    let (kept, began) = (std::fs::read_to_string(&path).expect(&path), Instant::now());
    lab.wait_within(lab.patience * 2, &path, || {
        let shown = look();
        assert!(shown == kept || began.elapsed() < lab.patience, "{path} has:\n{kept}\nThe last screen:\n{shown}");
        (shown == kept).then_some(())
    });
}
