//! Times as people type them.

use berth_core::config::parse_duration;
use jiff::Timestamp;
use jiff::civil::DateTime;

const EXAMPLES: &str = "write a time such as 2026-03-01T14:05:00Z, '2026-03-01 15:05 +01:00', '10m ago' or @1772373900";

/// For clap. `10m ago` is fixed here, so that it does not move while the command waits or asks.
pub(super) fn parse_time(text: &str) -> Result<Timestamp, String> {
    parse_at(text.trim(), Timestamp::now())
}

fn parse_at(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let time = if text.eq_ignore_ascii_case("now") {
        now
    } else if let Some(span) = text.strip_suffix("ago") {
        let span = parse_duration(span).map_err(|bad| bad.to_string())?;
        now.checked_sub(span).map_err(|_| "that is too long ago")?
    } else if let Some(seconds) = text.strip_prefix('@') {
        let span = parse_duration(&format!("{seconds}s")).ok().filter(|_| seconds.parse::<f64>().is_ok());
        let time = span.and_then(|span| Timestamp::UNIX_EPOCH.checked_add(span).ok());
        time.ok_or("after the @, write the seconds since 1970, as `date +%s` prints them")?
    } else {
        absolute(text)?
    };
    if time > now {
        return Err(format!("{time} is in the future: by this machine's clock it is {now:.0}"));
    }
    Ok(time)
}

fn absolute(text: &str) -> Result<Timestamp, String> {
    let joined = match text.rsplit_once(' ') {
        Some((time, zone)) if ["UTC", "GMT", "Z"].contains(&&*zone.to_uppercase()) => format!("{}Z", time.trim_end()),
        Some((time, offset)) if offset.starts_with(['+', '-']) => format!("{}{offset}", time.trim_end()),
        _ => text.to_owned(),
    };
    joined.parse().map_err(|_| match text.parse::<DateTime>() {
        Ok(time) => format!("it has no time zone; write {time}Z for UTC, or an offset such as {time}+01:00"),
        Err(_) => EXAMPLES.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        parse_at(text, "2026-03-01T14:15:00Z".parse().unwrap()).map(|time| time.to_string())
    }

    #[test]
    fn each_spelling_gives_the_same_moment() {
        for text in [
            "2026-03-01T14:05:00Z",
            "2026-03-01 14:05:00Z",
            "2026-03-01 14:05 UTC",
            "2026-03-01T15:05:00+01:00",
            "2026-03-01 09:05:00 -0500",
            "10m ago",
            "10 minutes ago",
            "@1772373900",
        ] {
            assert_eq!(parse(text).as_deref(), Ok("2026-03-01T14:05:00Z"), "{text}");
        }
        assert_eq!(parse("@1772373900.25").as_deref(), Ok("2026-03-01T14:05:00.25Z"));
        assert_eq!(parse("now").as_deref(), Ok("2026-03-01T14:15:00Z"));
    }

    #[test]
    fn what_is_unclear_or_still_to_come_is_refused_with_the_way_out() {
        for (text, words) in [
            ("2026-03-01 14:05", "no time zone; write 2026-03-01T14:05:00Z"),
            ("2026-03-01", "no time zone; write 2026-03-01T00:00:00Z"),
            ("2026-03-01 14:05 CET", "write a time such as"),
            ("14:05", "write a time such as"),
            ("10m", "write a time such as"),
            ("10 ago", "needs a unit"),
            ("@1h2", "seconds since 1970"),
            ("@1772373900000", "seconds since 1970"),
            ("2026-03-01T14:15:01Z", "in the future"),
        ] {
            assert!(parse(text).is_err_and(|why| why.contains(words)), "{text}: {:?}", parse(text));
        }
    }
}
