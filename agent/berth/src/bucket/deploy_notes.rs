//! The small documents that carry a deployment over a failure or an interruption.

use std::time::Duration;

use berth_core::model::{Fault, InstanceId, Stored, VolumeId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Bucket;
use super::objects::Expect;
use crate::aws::fault::shorten;

const LAST_STACK: &str = "deploy/last-stack.json";
const LOAN: &str = "deploy/borrowed.json";
const NOTE_PATIENCE: Duration = Duration::from_secs(3);
const REASON_BYTES_MAX: usize = 2000;

/// Why an instance signalled FAILURE. The signal has no room for that, and the instance's report goes when it does.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct FailureNote {
    format: u32,
    reason: String,
}

impl Stored for FailureNote {
    const WHAT: &'static str = "failure note";
    const FORMAT: u32 = 1;
}

/// The stack that `berth destroy` deleted. CloudFormation tells of a deleted stack only to those who know its ID.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastStack {
    format: u32,
    pub id: String,
    /// Its agents' DNS records are gone. Any that have their names since are somebody else's.
    pub records_removed: bool,
}

impl LastStack {
    pub fn new(id: &str, records_removed: bool) -> Self {
        Self { format: Self::FORMAT, id: id.to_owned(), records_removed }
    }
}

impl Stored for LastStack {
    const WHAT: &'static str = "note of the last stack";
    const FORMAT: u32 = 1;
}

/// `berth deploy` has grown a sole member's cluster for the length of a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loan {
    format: u32,
    /// The stack's ID.
    pub stack: String,
    by: String,
    pub epoch: u64,
    /// Those that the cluster had before, which are none of the loan's business.
    pub earlier_volumes: Vec<VolumeId>,
    /// The borrowed members' volumes, once the stack has been told to shrink.
    pub returned: Option<Vec<VolumeId>>,
}

impl Loan {
    pub fn new(stack: &str, by: &str, epoch: u64, earlier_volumes: Vec<VolumeId>) -> Self {
        Self {
            format: Self::FORMAT,
            stack: stack.to_owned(),
            by: by.to_owned(),
            epoch,
            earlier_volumes,
            returned: None,
        }
    }
}

impl Stored for Loan {
    const WHAT: &'static str = "note of borrowed members";
    const FORMAT: u32 = 1;
}

fn failure_key(instance: &InstanceId) -> String {
    format!("failures/{instance}.json")
}

impl Bucket {
    /// The signal matters more, and S3 may be the very reason, so this soon gives up.
    pub(crate) async fn note_failure(&self, instance: &InstanceId, reason: &str) {
        let note = FailureNote { format: FailureNote::FORMAT, reason: shorten(reason, REASON_BYTES_MAX) };
        let _ = timeout(NOTE_PATIENCE, self.objects.put(&failure_key(instance), note.encode(), Expect::Anything)).await;
    }

    pub(crate) async fn failure(&self, instance: &InstanceId) -> anyhow::Result<Option<String>> {
        Ok(self.read::<FailureNote>(&failure_key(instance)).await?.map(|note| note.reason))
    }

    pub(crate) async fn put_last_stack(&self, last: &LastStack) -> Result<(), Fault> {
        self.objects.put(LAST_STACK, last.encode(), Expect::Anything).await
    }

    pub(crate) async fn last_stack(&self) -> anyhow::Result<Option<LastStack>> {
        self.read(LAST_STACK).await
    }

    pub(crate) async fn put_loan(&self, loan: &Loan) -> Result<(), Fault> {
        self.objects.put(LOAN, loan.encode(), Expect::Anything).await
    }

    pub(crate) async fn loan(&self) -> anyhow::Result<Option<Loan>> {
        self.read(LOAN).await
    }

    pub(crate) async fn delete_loan(&self) -> Result<(), Fault> {
        self.objects.delete(LOAN, None).await
    }

    async fn read<T: Stored>(&self, key: &str) -> anyhow::Result<Option<T>> {
        let Some(object) = self.objects.get(key, T::MAX_BYTES).await? else { return Ok(None) };
        T::decode(&object.bytes).map(Some).map_err(|bad| anyhow::anyhow!("{}: {bad}", self.objects.url(key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_formats_are_still_read() {
        let note = FailureNote::decode(br#"{"format":1,"reason":"etcd is missing"}"#).unwrap();
        assert_eq!(note.reason, "etcd is missing");
        let last = LastStack::decode(br#"{"format":1,"id":"arn:stack","records_removed":true}"#).unwrap();
        assert_eq!(last, LastStack::new("arn:stack", true));
        let loan =
            br#"{"format":1,"stack":"arn:stack","by":"me","epoch":2,"earlier_volumes":["vol-0"],"returned":["vol-1"]}"#;
        let begun = Loan::new("arn:stack", "me", 2, vec!["vol-0".into()]);
        assert_eq!(Loan::decode(loan).unwrap(), Loan { returned: Some(vec!["vol-1".into()]), ..begun });
    }
}
