//! `berth restore --from`, as far as the request and the upload. berth-backup's tests have etcd judge the formats.

mod first;
#[path = "../../../../backup/tests/backup/foreign.rs"]
mod foreign;
mod refusals;
mod sources;

use std::path::PathBuf;

use berth_backup::{inspect, snapshot};
use berth_cloud::Condition;
use berth_core::record::Goal;
use tempfile::TempDir;

use self::foreign::*;
use crate::fake::{Fake, NAME};
use crate::scene::Ran;

const THEIRS: &str = "theirs";

/// A snapshot of etcd 3.5, a folder, and somebody else's bucket in another region.
struct Rig {
    fake: Fake,
    folder: TempDir,
    snapshot: Vec<u8>,
    revision: i64,
}

fn revision_in(stored: &[u8]) -> i64 {
    let plain = tempfile::tempfile().unwrap();
    snapshot::import(stored, &plain).unwrap();
    inspect(&plain).unwrap().revision
}

impl Rig {
    fn new(fake: Fake) -> Self {
        fake.cloud().create_bucket_in(THEIRS, "eu-west-1").unwrap();
        let snapshot = crate::store::sample(0);
        Self { fake, folder: tempfile::tempdir().unwrap(), revision: revision_in(&snapshot), snapshot }
    }

    /// Of four revisions after the snapshot, in two deltas. The last key has a lease.
    fn chain(&self) -> Files {
        let base = self.revision;
        let mut events = puts(base + 1..=base + 3);
        events.push(event(false, b"secret", b"secret", [base + 4, base + 4, 1, 77]));
        gardener(&self.snapshot, base, &events, &[base + 1..=base + 2, base + 3..=base + 4])
    }

    /// Under `prefix`, both in the folder and in their bucket.
    fn lay(&self, prefix: &str, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
        let files = Files::from_iter(files.into_iter().map(|(name, bytes)| (format!("{prefix}{name}"), bytes)));
        write(self.folder.path(), &files);
        for (key, bytes) in files {
            self.fake.cloud().put_object(THEIRS, &key, bytes, &Condition::None).unwrap();
        }
    }

    fn lay_file(&self, name: &str, bytes: &[u8]) {
        self.lay(name, [(String::new(), bytes.to_vec())]);
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn both(&self, name: &str) -> [String; 2] {
        [self.path(name).display().to_string(), format!("s3://{THEIRS}/{name}")]
    }

    /// `source` may have flags after it.
    async fn restore(&self, source: &str) -> Ran {
        let ran = self.fake.berth(&format!("restore --confirm lab --no-wait --from {source}")).await;
        assert!(!format!("{ran:?}").contains("secret"), "{ran:#?}");
        ran
    }

    /// Asserts that the request names an upload, which is a sound snapshot of that revision.
    #[track_caller]
    fn assert_filed(&self, wanted: i64) {
        let record = self.fake.record();
        let Goal::Import { name, revision, .. } = &record.recovery().unwrap().1.goal else { panic!("{record:?}") };
        let stored = self.fake.cloud().get_object(NAME, &format!("lab/imports/{name}.db.zst")).unwrap().body.clone();
        assert_eq!((*revision, revision_in(&stored)), (wanted, wanted));
    }

    fn writes(&self) -> usize {
        self.fake.count("PutObject") + self.fake.count("CreateMultipartUpload")
    }
}
