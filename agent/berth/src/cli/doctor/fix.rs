//! The commands in fixes. Names come from AWS and from reports, so each word is quoted for a shell.

use std::fmt::Display;

use super::evidence::Evidence;
use crate::cli::output::quoted;

impl Evidence {
    /// A command of the AWS CLI, such as `ec2 create-tags`, with its flags.
    pub(super) fn aws(&self, command: &str, flags: &[(&str, &dyn Display)]) -> String {
        let flags = flags.iter().map(|(name, value)| format!(" --{name} {}", quoted(&value.to_string())));
        format!("aws {command}{} {}", String::from_iter(flags), self.place())
    }

    pub(super) fn s3api(&self, command: &str, flag: &str, value: &dyn Display) -> String {
        self.aws(&format!("s3api {command}"), &[("bucket", &self.bucket), (flag, value)])
    }

    pub(super) fn tag_command(&self, resource: &dyn Display, tags: &[(&str, &dyn Display)]) -> String {
        let tags = tags.iter().map(|(key, value)| quoted(&format!("Key={key},Value={value}")));
        format!("{} --tags {}", self.aws("ec2 create-tags", &[("resources", resource)]), Vec::from_iter(tags).join(" "))
    }

    /// One of our own, for this cluster.
    pub(super) fn berth(&self, command: &str) -> String {
        let prefix = self.folder.strip_suffix(&format!("{}/", self.cluster)).filter(|prefix| !prefix.is_empty());
        let prefix = prefix.map(|prefix| format!(" --prefix {}", quoted(prefix))).unwrap_or_default();
        format!("berth {command} --cluster {} --bucket {}{prefix} {}", self.cluster, quoted(&self.bucket), self.place())
    }

    /// The flags that both programs take.
    fn place(&self) -> String {
        let profile = self.profile.iter().map(|name| format!(" --profile {}", quoted(name)));
        format!("--region {}{}", quoted(&self.region), String::from_iter(profile))
    }
}
