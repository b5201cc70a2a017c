//! Whether the bucket keeps what it must, for nobody else to read, and lets go of the rest.

use berth_core::observe::BucketRecord;
use serde_json::json;

use crate::bucket::LifecycleRule;
use crate::cli::doctor::diagnosis::{Checked, Clean, Findings};
use crate::cli::doctor::evidence::Evidence;
use crate::cli::output::list;

/// What may be old and is still needed.
const KEPT: [&str; 5] = ["record.json", "pki/", "backups/", "software/", "clients/"];
/// What is overwritten or deleted every few seconds.
const CHURNED: [&str; 2] = ["reports/", "backups/"];
/// A GET of an object in these fails until somebody has it restored.
const ARCHIVES: [&str; 2] = ["GLACIER", "DEEP_ARCHIVE"];
/// As in bucket.yaml.
const OLD_VERSION_DAYS: u32 = 30;

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    for part in [record, versioning, encryption, public_access, losses, old_versions] {
        found.part(|found| part(seen, found));
    }
    Ok(Clean::Passed("versioned, encrypted and private, and only old versions expire".into()))
}

fn record(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let url = format!("s3://{}/{}", seen.bucket, seen.folder);
    match &seen.state.as_ref()?.look.record {
        BucketRecord::Present { .. } => {}
        BucketRecord::Absent { has_backups: false } => {
            let fix = "check the cluster's name, the bucket and the prefix; a new cluster has none until it is founded";
            found.error("no_record", format!("{url} has no record"), fix);
        }
        BucketRecord::Absent { has_backups: true } => {
            let fix = "a member with quorum rebuilds it; if there is none, see what is left";
            found
                .error("no_record", format!("{url} has backups and no record"), fix)
                .command(seen.berth("recover --dry-run"));
        }
        BucketRecord::Unreadable(bad) => {
            let fix = "if no newer release wrote it, delete record.json, and a member with quorum rebuilds it";
            found.error("bad_record", format!("{url}: {bad}"), fix);
        }
    }
    Ok(())
}

fn versioning(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    if !*seen.settings.is_versioned.as_ref()? {
        let problem = "versioning is off, so a node or an operator can destroy the backups and the CAs for good";
        found.warn("not_versioned", problem.into(), "turn it on").command(seen.s3api(
            "put-bucket-versioning",
            "versioning-configuration",
            &"Status=Enabled",
        ));
    }
    Ok(())
}

fn encryption(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let put =
        |rule| seen.s3api("put-bucket-encryption", "server-side-encryption-configuration", &json!({ "Rules": [rule] }));
    match seen.settings.encryption.as_ref()? {
        None => {
            let problem = "the bucket does not encrypt by default, and holds the CAs' keys and every etcd value";
            let rule = json!({ "ApplyServerSideEncryptionByDefault": { "SSEAlgorithm": "AES256" } });
            found.error("not_encrypted", problem.into(), "turn that on").command(put(rule));
        }
        Some(it) if it.algorithm == "aws:kms" && !it.bucket_key => {
            let mut cipher = json!({ "SSEAlgorithm": it.algorithm });
            it.kms_key.iter().for_each(|key| cipher["KMSMasterKeyID"] = key.as_str().into());
            let problem = "the bucket has no bucket key, so each report and each segment costs a call to KMS";
            let rule = json!({ "ApplyServerSideEncryptionByDefault": cipher, "BucketKeyEnabled": true });
            found.warn("no_bucket_key", problem.into(), "turn that on").command(put(rule));
        }
        Some(_) => {}
    }
    Ok(())
}

fn public_access(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let block = seen.settings.public_access_block.as_ref()?;
    let off = list(block.iter().filter(|(_, is_on)| !is_on).map(|(name, _)| name));
    if !off.is_empty() {
        let problem =
            format!("{off}: off, so only the account's own block, if any, keeps the bucket from being made public");
        let all = block.map(|(name, _)| format!("{name}=true")).join(",");
        found.warn("public_access", problem, "block public access").command(seen.s3api(
            "put-public-access-block",
            "public-access-block-configuration",
            &all,
        ));
    }
    Ok(())
}

/// Those that can apply to Berth's objects.
fn rules(seen: &Evidence) -> Checked<impl Iterator<Item = &LifecycleRule> + Clone> {
    Ok(seen.settings.lifecycle.as_ref()?.iter().flatten().filter(|rule| !rule.needs_tags))
}

/// S3 replaces all rules at once, so only their owner can say what to put.
fn show_rules(seen: &Evidence) -> String {
    seen.aws("s3api get-bucket-lifecycle-configuration", &[("bucket", &seen.bucket)])
}

fn losses(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    for rule in rules(seen)? {
        let touches = |key: &&str| {
            let key = format!("{}{key}", seen.folder);
            key.starts_with(&rule.prefix) || (key.ends_with('/') && rule.prefix.starts_with(&key))
        };
        let touched = list(KEPT.into_iter().filter(touches));
        let archive = rule.transitions.iter().find(|class| ARCHIVES.contains(&class.as_str()));
        let (code, harm) = match (&rule.expires, archive) {
            _ if touched.is_empty() => continue,
            (Some(when), _) => ("rule_deletes", format!("deletes {touched} {when}")),
            (None, Some(class)) => ("rule_archives", format!("moves {touched} to {class}, where no agent can read")),
            (None, None) => continue,
        };
        let fix = format!(
            "keep that action away from {}, in the rules that this shows; agents prune by themselves",
            seen.folder
        );
        found.error(code, format!("the lifecycle rule {:?} {harm}", rule.id), fix).command(show_rules(seen));
    }
    Ok(())
}

fn old_versions(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let expiring = rules(seen)?.filter(|rule| rule.expires_old_versions);
    let piles_up = |key: &&str| !expiring.clone().any(|rule| format!("{}{key}", seen.folder).starts_with(&rule.prefix));
    let piling = list(CHURNED.into_iter().filter(piles_up));
    if piling.is_empty() || !*seen.settings.is_versioned.as_ref()? {
        return Ok(());
    }
    let problem = format!("no lifecycle rule expires the old versions in {piling}, which grow every few seconds");
    let rule = json!({
        "ID": format!("berth-{}-old-versions", seen.cluster),
        "Status": "Enabled",
        "Filter": { "Prefix": seen.folder },
        "NoncurrentVersionExpiration": { "NoncurrentDays": OLD_VERSION_DAYS },
        "Expiration": { "ExpiredObjectDeleteMarker": true },
        "AbortIncompleteMultipartUpload": { "DaysAfterInitiation": 1 },
    });
    if seen.settings.lifecycle.as_ref()?.is_some() {
        found
            .warn("old_versions", problem, format!("add {rule} to the rules that this shows"))
            .command(show_rules(seen));
    } else {
        let put =
            seen.s3api("put-bucket-lifecycle-configuration", "lifecycle-configuration", &json!({ "Rules": [rule] }));
        found.warn("old_versions", problem, "add one").command(put);
    }
    Ok(())
}
