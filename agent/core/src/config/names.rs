//! The shapes of the names that AWS and DNS accept. Each function returns the name in its usual form, or the rule.

use std::net::IpAddr;

use super::cluster_name::is_dns_label;

/// Leaves room, in the 253 characters of a DNS name, for a berth's name in front.
const DOMAIN_LENGTH_MAX: usize = 230;
/// Leaves room, in the 1,024 bytes of an S3 key, for the cluster's name and the object's.
const PREFIX_LENGTH_MAX: usize = 512;

type Name = Result<String, &'static str>;

pub fn parse_bucket(text: &str) -> Name {
    let is_name = (3..=63).contains(&text.len())
        && text.split('.').all(is_dns_label)
        && !text.contains(|character: char| character.is_ascii_uppercase());
    if is_name {
        Ok(text.to_owned())
    } else if text.contains(['/', ':']) {
        Err("give the bucket's name alone, with no s3:// or ARN; a folder goes in `prefix`")
    } else {
        Err("a bucket's name is 3 to 63 lower-case letters, digits, dots and hyphens")
    }
}

/// The result is empty or ends with a slash.
pub fn parse_prefix(text: &str) -> Name {
    if text.is_empty() {
        return Ok(String::new());
    }
    let folders = text.strip_suffix('/').unwrap_or(text);
    let is_folder = |folder: &str| {
        !matches!(folder, "" | "." | "..")
            && folder.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte))
    };
    if folders.len() <= PREFIX_LENGTH_MAX && folders.split('/').all(is_folder) {
        Ok(format!("{folders}/"))
    } else {
        Err("write folders of letters, digits and - _ . = with no slash in front, such as \"etcd/eu/\"")
    }
}

pub(super) fn domain(text: &str) -> Name {
    let name = text.strip_suffix('.').unwrap_or(text);
    let ends_in_a_number = name.rsplit('.').next().is_some_and(|label| label.bytes().all(|byte| byte.is_ascii_digit()));
    if name.len() <= DOMAIN_LENGTH_MAX && name.split('.').all(is_dns_label) && !ends_in_a_number {
        Ok(name.to_ascii_lowercase())
    } else {
        Err("write a DNS name such as \"etcd.example.internal\"")
    }
}

/// A name for a certificate: an IP address, or a DNS name that may start with `*.`.
pub(super) fn certificate_name(text: &str) -> Name {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    let (wildcard, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
    let name = domain(rest).map_err(|_| "write a DNS name or an IP address, with no scheme or port")?;
    Ok(format!("{wildcard}{name}"))
}

pub(super) fn hosted_zone_id(text: &str) -> Name {
    let id = text.strip_prefix("/hostedzone/").unwrap_or(text);
    if (1..=32).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()) {
        Ok(id.to_owned())
    } else {
        Err("write the zone's ID, such as \"Z0123456789ABCDEFGHIJ\", not its name")
    }
}

/// A name, an ID or an ARN.
pub(super) fn identifier(text: &str) -> Name {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_/:.".contains(&byte);
    if text.len() <= 2048 && text.bytes().all(is_plain) && !text.contains("://") {
        Ok(text.to_owned())
    } else {
        Err("write a name, an ID or an ARN")
    }
}

/// S3 would look an alias or a bare ID up in the caller's account, and a policy cannot name a key by either.
pub(super) fn key_arn(text: &str) -> Name {
    let is_key = matches!(text.split(':').collect::<Vec<_>>()[..], ["arn", _, "kms", home, _, key]
        if region(home).is_ok() && key.strip_prefix("key/").is_some_and(|id| !id.is_empty()));
    identifier(text).ok().filter(|_| is_key).ok_or(
        "write the key's ARN, as in \"arn:aws:kms:REGION:ACCOUNT:key/ID\"; `aws kms describe-key` shows it for an alias",
    )
}

pub(super) fn region(text: &str) -> Name {
    let words: Vec<_> = text.split('-').collect();
    let is_all = |word: &str, kind: fn(&u8) -> bool| !word.is_empty() && word.as_bytes().iter().all(kind);
    match &words[..] {
        [names @ .., number]
            if (2..=4).contains(&names.len())
                && names.iter().all(|name| is_all(name, u8::is_ascii_lowercase))
                && is_all(number, u8::is_ascii_digit) =>
        {
            Ok(text.to_owned())
        }
        _ => Err("write a region such as \"eu-west-1\""),
    }
}

pub(super) fn logical_id(text: &str) -> Name {
    if text.len() <= 255 && text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        Ok(text.to_owned())
    } else {
        Err("write the resource's logical ID in the template, which has only letters and digits")
    }
}

pub(super) fn hook(text: &str) -> Name {
    if (1..=255).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_/".contains(&byte))
    {
        Ok(text.to_owned())
    } else {
        Err("a lifecycle hook's name is 1 to 255 letters, digits and - _ /")
    }
}

pub(super) fn url(text: &str) -> Name {
    let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://")).unwrap_or_default();
    if rest.starts_with(|first: char| first.is_ascii_alphanumeric()) && rest.bytes().all(|byte| byte.is_ascii_graphic())
    {
        Ok(text.to_owned())
    } else {
        Err("write the whole URL, from https:// on, with no spaces or line breaks")
    }
}
