//! `berth events`, and the events that commands leave of what they do.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::config::{format_duration, parse_duration, printable};
use berth_core::model::BerthName;
use clap::Args;
use jiff::Timestamp;

use super::output::{note, say, say_json};
use super::render::columns;
use super::target::Target;
use super::when::parse_time;
use crate::events::{Event, Kind, Phase, Query};

pub(super) const EVENTS_HELP: &str = "\
Examples:
  berth events
  berth events --since 2h --berth etcd-1
  berth events --since 90d --kind recovery,request,pause --json";

const LAST_BY_DEFAULT: usize = 100;
/// The change itself is made, so its event is not worth a long wait.
const RECORDING_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Args)]
pub(super) struct EventsArgs {
    /// How far back to go, such as 2h or 30d, or a time such as 2026-03-01T14:05:00Z
    #[arg(long, value_name = "DURATION|TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Only the newest so many [default: 100, or all with --since]
    #[arg(long, value_name = "COUNT")]
    last: Option<NonZeroUsize>,
    /// Only these kinds
    #[arg(long, value_delimiter = ',')]
    kind: Vec<Kind>,
    /// Only those about this berth
    #[arg(long)]
    berth: Option<BerthName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_since(text: &str) -> Result<Timestamp, String> {
    let is_time = text.trim_start_matches('-').contains(['-', ':', '@']) || text.trim_end().ends_with("ago");
    if is_time {
        return parse_time(text);
    }
    let span = parse_duration(text).map_err(|bad| bad.to_string())?;
    Ok(Timestamp::now().checked_sub(span).unwrap_or_default().max(Timestamp::UNIX_EPOCH))
}

pub(super) async fn show(target: &Target, EventsArgs { since, last, kind, berth, json }: EventsArgs) -> Result<()> {
    let last = last.map(NonZeroUsize::get).or(since.is_none().then_some(LAST_BY_DEFAULT));
    let query = Query { since, last, kinds: kind, berth };
    let history = target.bucket.events(&query).await.context("cannot read the events")?;
    history.skipped.iter().for_each(|it| note(format_args!("warning: skipped {}: {}", it.url, it.why)));
    if history.events.is_empty() && history.skipped.is_empty() {
        // A wrong name or prefix is the better explanation, if it is one.
        let has_any = !target.bucket.events(&Query { last: Some(1), ..Query::default() }).await?.events.is_empty();
        match has_any {
            true => note("No event matches."),
            false => note(format_args!("{} has no events; check the name and the prefix.", target.bucket.url())),
        }
    }
    if json {
        say_json(&history);
    } else if !history.events.is_empty() {
        table(&history.events).iter().for_each(say);
        if history.has_older {
            note("There are older events, which --since or a larger --last shows.");
        }
    }
    Ok(())
}

fn table(events: &[Event]) -> Vec<String> {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let row = |event: &Event| {
        let (berth, instance) =
            (event.berth.map(|it| it.to_string()), event.instance.as_ref().map(|it| it.to_string()));
        let time = event.time.strftime("%F %T").to_string();
        [time, event.kind.to_string(), or_dash(berth), or_dash(instance), words(event)].map(|cell| printable(&cell))
    };
    let head = ["TIME (UTC)", "KIND", "BERTH", "INSTANCE", "EVENT"].map(String::from);
    columns(&Vec::from_iter([head].into_iter().chain(events.iter().map(row))))
}

fn words(Event { message, by, phases, .. }: &Event) -> String {
    let phase = |phase: &Phase| format!("{} {}", phase.name.replace('_', " "), format_duration(phase.took()));
    let mut words = message.clone();
    if !phases.is_empty() {
        words += &format!(" ({})", Vec::from_iter(phases.iter().map(phase)).join(", "));
    }
    words.extend(by.iter().map(|by| format!(" [asked by {by}]")));
    words
}

impl Target {
    /// Puts what this command has done in the history, in the caller's name. A failure is only a warning.
    pub(super) async fn record_event(&self, event: Event) {
        let write = async {
            let caller = self.account().caller().await?;
            self.bucket.put_event(&event.by(&caller)).await
        };
        let why = match tokio::time::timeout(RECORDING_PATIENCE, write).await {
            Ok(Ok(())) => return,
            Ok(Err(fault)) => fault.to_string(),
            Err(_) => format!("AWS gave no answer in {}", format_duration(RECORDING_PATIENCE)),
        };
        note(format_args!("warning: this is done, but `berth events` may not show it: {why}"));
    }
}
