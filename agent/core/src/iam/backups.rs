//! The grants for the backups' keys and their second bucket.

use super::{ANY, Policy, Scope, Statement, allow};

impl Scope {
    /// For a restore drill: `berth backup list`, `export`, and `verify` away from the cluster.
    pub fn drill(&self) -> Policy {
        let read = allow("ReadBackups", &["s3:GetObject"], self.objects(["backups/*", "record.json", "reports/*"]));
        let key = use_key("UseBackupKey", &["kms:Decrypt"], self.config.backup.kms_key.as_deref());
        Policy::of([read, self.list_objects()].into_iter().chain(key))
    }

    /// S3 decrypts the parts of a multipart upload in the writer's name, so a writer needs both actions.
    pub(super) fn backup_key(&self) -> Option<Statement> {
        use_key("UseBackupKey", &["kms:Decrypt", "kms:GenerateDataKey"], self.config.backup.kms_key.as_deref())
    }

    pub(super) fn keep_copy(&self) -> Vec<Statement> {
        let backup = &self.config.backup;
        let Some(bucket) = &backup.copy_bucket else { return Vec::new() };
        let bucket = self.global_arn("s3", bucket);
        let folder = format!("{}{}/backups/{ANY}", backup.copy_prefix, self.config.cluster);
        let actions = ["s3:AbortMultipartUpload", "s3:DeleteObject", "s3:PutObject"];
        let list = allow("ListCopy", &["s3:ListBucket"], [&bucket]).when("StringLike", "s3:prefix", [&folder]);
        let key = use_key("UseCopyKey", &["kms:Decrypt", "kms:GenerateDataKey"], backup.copy_kms_key.as_deref());
        [allow("KeepCopy", &actions, [format!("{bucket}/{folder}")]), list].into_iter().chain(key).collect()
    }
}

fn use_key(sid: &'static str, actions: &[&'static str], key: Option<&str>) -> Option<Statement> {
    Some(allow(sid, actions, [key?]).when("StringLike", "kms:ViaService", ["s3.*.amazonaws.com*"]))
}
