//! Takes what looks secret out of free text: AWS's messages, reasons, tags and log lines.

use std::cmp::Reverse;

use regex_lite::{Captures, Regex};
use serde_json::Value;

pub(super) const MARK: &str = "[removed]";

/// A shorter one, such as `true` or `debug`, is more likely a word of the text than a secret.
const SECRET_LENGTH_MIN: usize = 8;
const CREDENTIALS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// A match is replaced by its groups and the mark. Each first has words that a text must contain, in lower case, for
/// the pattern to be tried at all: a journal is long.
const PATTERNS: [(&[&str], &str); 8] = [
    (&["-----begin"], r"(?s)-----BEGIN.*?(?:-----END[^-]*-----|$)"),
    // A URL may have a password, and be signed in its path or its query.
    (&["@"], r#"([A-Za-z0-9]://)[^\s/"']*@"#),
    (&["http"], r#"(?i)(https?://[^\s/?#"']*[/?#])[^\s"']+"#),
    (&["://"], r#"(://[^\s?"']*\?)[^\s"']+"#),
    (&["--"], r#"(--[a-z][a-z0-9-]*=)(?:"[^"]*"|'[^']*'|[^\s"']+)"#),
    (
        &["pass", "secret", "token", "credential", "signature", "key", "authorization"],
        r#"(?i)((?:passw(?:or)?d|passphrase|secret|token|credential|signature|(?:access|api|private)[_-]?key|authorization)[\w-]*(?:\s*=\s*|"\s*:\s*|:\s+(?:basic|bearer)\s+))(?:"[^"]*"|'[^']*'|[^\s"']+)"#,
    ),
    (&["akia", "asia"], r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    (&["key:", "value:"], r#"\b((?:key|value):)"(?:[^"\\]|\\.)*"?"#),
];

pub(super) struct Scrubber {
    /// The longest first, since one may hold another.
    secrets: Vec<String>,
    patterns: Vec<(&'static [&'static str], Regex)>,
}

impl Scrubber {
    /// It removes `secrets` and the caller's own credentials wherever they stand.
    pub(super) fn new(secrets: impl Iterator<Item = String>) -> Self {
        let credentials = CREDENTIALS.iter().filter_map(|name| std::env::var(name).ok());
        let mut secrets = Vec::from_iter(secrets.chain(credentials).filter(|secret| secret.len() >= SECRET_LENGTH_MIN));
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let patterns = PATTERNS.map(|(words, pattern)| (words, Regex::new(pattern).expect("the patterns are valid")));
        Self { secrets, patterns: patterns.into() }
    }

    pub(super) fn text(&self, text: &str) -> String {
        let mut text = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MARK));
        let lower = text.to_ascii_lowercase();
        for (_, pattern) in self.patterns.iter().filter(|(words, _)| words.iter().any(|word| lower.contains(word))) {
            let kept = |found: &Captures<'_>| format!("{}{MARK}", found.get(1).map_or("", |kept| kept.as_str()));
            text = pattern.replace_all(&text, kept).into_owned();
        }
        without_encoded(&text)
    }

    pub(super) fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }
}

/// Removes what looks like base64: a secret access key, a session's token, a line of a PEM file, user data. A digest
/// in hex has one case, and a name of AWS's is shorter or has no digit.
fn without_encoded(text: &str) -> String {
    const LENGTH_MIN: usize = 40;
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || c == '+' || c == '/';
    let parts = text.split_inclusive(|c| !is_base64(c)).flat_map(|part| {
        let (run, rest) = part.split_at(part.trim_end_matches(|c| !is_base64(c)).len());
        let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
        let is_encoded = run.len() >= LENGTH_MIN && kinds.iter().all(|kind| run.as_bytes().iter().any(kind));
        [if is_encoded { MARK } else { run }, rest]
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubbed(text: &str) -> String {
        Scrubber::new(["hunter2hunter2", "debug"].map(String::from).into_iter()).text(text).replace(MARK, "#")
    }

    #[test]
    fn each_kind_of_secret_goes_and_the_words_around_it_stay() {
        for (text, expected) in [
            ("PUT https://b.s3.amazonaws.com/h?Signature=x failed", "PUT https://b.s3.amazonaws.com/# failed"),
            ("from HTTPS://me:pw@mirror.example/t0ken/etcd.tgz", "from HTTPS://#mirror.example/#"),
            ("s3://b/k?X-Amz-Signature=x", "s3://b/k?#"),
            ("a -----BEGIN PRIVATE KEY-----\nMIG\n-----END PRIVATE KEY----- b", "a # b"),
            ("cut -----BEGIN EC PRIVATE KEY-----\nMHc", "cut #"),
            ("etcd --auth-token=jwt,priv-key=/k --x='a b' ran", "etcd --auth-token=# --x=# ran"),
            (r#"DB_PASSWORD = x {"SessionToken": "a b"}"#, r#"DB_PASSWORD = # {"SessionToken": #}"#),
            ("Authorization: Bearer abc", "Authorization: Bearer #"),
            ("as AKIAIOSFODNN7EXAMPLE with wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY.", "as # with #."),
            (r#"put key:"/a\"b" value:"c" ok"#, "put key:# value:# ok"),
            ("it said hunter2hunter2 at debug", "it said # at debug"),
        ] {
            assert_eq!(scrubbed(text), expected);
        }
    }

    #[test]
    fn what_a_reader_needs_is_left_alone() {
        for text in [
            "https://10.0.1.9:2379 and s3://lab/lab/backups/000001-0a1b/snapshots/0000000000000000060-20260105T000100.000Z",
            "autoscaling:TerminateInstanceInAutoScalingGroup was denied (arn:aws:sts::123456789012:assumed-role/Node/i-0a1)",
            "software/etcd-3.5.16-e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855 é",
            "aws ec2 create-tags --resources vol-1 --tags Key=berth:cluster,Value=lab",
        ] {
            assert_eq!(scrubbed(text), text);
        }
    }
}
