//! `berth status --watch`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::overview::{Listings, Overview, Sight};
use crate::cli::output::{Screen, Tone};
use crate::cli::render;
use crate::cli::target::Target;

const PACE: Duration = Duration::from_secs(2);
const LISTINGS_PACE: Duration = Duration::from_secs(30);

/// A terminal is redrawn. Anything else gets the status again when it says something new, until nobody reads that.
pub(super) async fn watch(target: &Target, json: bool) {
    let screen = Screen::of_stdout();
    let (mut listings, mut listed, mut told) = (Listings::default(), None::<Instant>, None);
    loop {
        let sight = if listed.is_none_or(|at| at.elapsed() >= LISTINGS_PACE) {
            let sight;
            (sight, listings) = Sight::with_listings(target).await;
            listed = sight.look.is_ok().then(Instant::now);
            sight
        } else {
            Sight::take(target).await
        };
        let overview = Overview::new(target, sight, listings.clone());
        let codes = Vec::from_iter(overview.next.iter().map(|next| next.code));
        let gist = Some((render::progress(&overview.status), codes));
        let stamped = || [(Tone::Plain, format!("{:.0}", overview.now))].into_iter().chain(overview.toned_page());
        let written = match json {
            false if screen.can_redraw() => screen.redraw(stamped()),
            _ if gist == told => screen.check_reader(),
            false => screen.show(stamped().chain([(Tone::Plain, String::new())])),
            true => screen.show_json_line(&overview),
        };
        if written.is_err() {
            return;
        }
        told = gist;
        sleep(PACE).await;
    }
}
