//! Looks at the bucket, and the steps on the record and the keys.

use std::sync::Arc;

use berth_cloud::{Service, precondition_failed};
use berth_core::model::{Fault, FaultKind, Report};
use berth_core::observe::{BucketKeys, BucketRecord, KeyFacts, Leaves, Reports, Tls};
use berth_core::step::{BucketStep, Done, KeyOrigin, KeyStep};

use super::{Act, Timed};
use crate::etcd::Node;
use crate::keys::generation;
use crate::world::World;

fn host_fault<T>(action: &str, detail: &str) -> Timed<T> {
    (Err(Fault::new(FaultKind::Host, action, detail)), 0)
}

impl World<'_> {
    pub(super) fn read_record(&mut self, node: Node) -> Timed<BucketRecord> {
        self.call(node, Service::S3, "GetObject", |_, bucket| {
            let absent = BucketRecord::Absent { has_backups: !bucket.backups.is_empty() };
            Ok(bucket.record.clone().map_or(absent, |(record, etag)| BucketRecord::Present { record, etag }))
        })
    }

    pub(super) fn read_reports(&mut self, node: Node) -> Timed<Reports> {
        self.call(node, Service::S3, "ListObjectsV2", |_, bucket| {
            Ok(Reports(bucket.reports.values().cloned().collect()))
        })
    }

    pub(super) fn read_keys(&mut self, node: Node) -> Timed<BucketKeys> {
        self.call(node, Service::S3, "GetObject", |_, bucket| Ok(BucketKeys(bucket.keys.clone())))
    }

    pub(super) fn publish(&mut self, node: Node, report: Arc<Report>) -> Timed<()> {
        let mut is_written = false;
        let answer = self.call(node, Service::S3, "PutObject", |_, bucket| {
            bucket.reports.insert(report.instance.clone(), report);
            is_written = true;
            Ok(())
        });
        if is_written {
            self.site.machines[node].reported = self.site.now;
        }
        answer
    }

    pub(super) fn tls(&self, node: Node) -> Tls {
        Tls { installed: self.site.machines[node].leaves().cloned(), configured: self.configured_keys() }
    }

    fn configured_keys(&self) -> Option<KeyFacts> {
        self.site.config.tls.peer_ca_cert.as_ref().map(|_| generation("users".into(), 0))
    }

    pub(super) fn bucket_step(&mut self, act: &Act, step: &BucketStep) -> Timed<Done> {
        let (record, expect) = match step {
            BucketStep::CreateRecord { record } => (record, None),
            BucketStep::ChangeRecord { next, expect, .. } => (next, Some(expect)),
            BucketStep::DeleteReport { instance } => {
                return self.call(act.node, Service::S3, "DeleteObject", |_, bucket| {
                    bucket.reports.remove(instance);
                    Ok(Done::Plain)
                });
            }
        };
        let (before, mut is_written) = (self.site.record().cloned(), false);
        let answer = self.call(act.node, Service::S3, "PutObject", |cloud, bucket| {
            bucket.put_record(cloud, record, expect)?;
            is_written = true;
            Ok(Done::Plain)
        });
        if is_written {
            self.judge_record(act, before.as_deref(), record);
        }
        answer
    }

    /// Writes the bucket's keys, if they are as expected.
    fn put_keys(&mut self, node: Node, expect: Option<&KeyFacts>, keys: KeyFacts) -> Timed<Done> {
        self.call(node, Service::S3, "PutObject", |_, bucket| {
            if bucket.keys.as_ref() != expect {
                return Err(precondition_failed());
            }
            bucket.keys = Some(keys);
            Ok(Done::Plain)
        })
    }

    fn fetch_keys(&mut self, node: Node, from: KeyOrigin, wanted: &KeyFacts) -> Timed<()> {
        let (found, delay) = match from {
            KeyOrigin::Config => (Ok(self.configured_keys()), 0),
            KeyOrigin::Volume => match self.files(node, "read the keys") {
                Ok(files) => (Ok(files.keys.clone()), 0),
                Err((fault, delay)) => (Err(fault), delay),
            },
            KeyOrigin::Bucket => self.call(node, Service::S3, "GetObject", |_, bucket| Ok(bucket.keys.clone())),
        };
        let changed = || Fault::new(FaultKind::Conflict, "read the keys", "they have changed");
        (found.and_then(|found| if found.as_ref() == Some(wanted) { Ok(()) } else { Err(changed()) }), delay)
    }

    pub(super) fn key_step(&mut self, node: Node, step: &KeyStep) -> Timed<Done> {
        let fetched = match step {
            KeyStep::Create | KeyStep::Advance(_) => (Ok(()), 0),
            KeyStep::Save(keys) => self.fetch_keys(node, KeyOrigin::Bucket, keys),
            KeyStep::Publish { keys, .. } => self.fetch_keys(node, KeyOrigin::Volume, keys),
            KeyStep::IssueLeaves { from, keys, .. } => self.fetch_keys(node, *from, keys),
        };
        if let (Err(fault), delay) = fetched {
            return (Err(fault), delay);
        }
        match step {
            KeyStep::Create => {
                let lineage = format!("lineage-{}", self.serial());
                self.put_keys(node, None, generation(lineage.into(), 1))
            }
            KeyStep::Publish { keys, over } => self.put_keys(node, over.as_ref(), keys.clone()),
            KeyStep::Advance(keys) => {
                self.put_keys(node, Some(keys), generation(keys.lineage.clone(), keys.generation + 1))
            }
            KeyStep::Save(keys) => self.write(node, "save the keys", |files| files.keys = Some(keys.clone())),
            KeyStep::IssueLeaves { keys, host, ips, .. } => {
                let issued = self.site.wall_clock(node);
                let Ok(expires) = issued.checked_add(self.site.config.tls.leaf_lifetime) else {
                    return host_fault("issue certificates", "their lifetime is too long");
                };
                let (keys, host, ips) = (keys.clone(), host.clone(), ips.clone());
                let leaves = Leaves { keys, host, ips, issued, expires, cas_expire: None };
                if self.site.system(node).leaves.replace(leaves).is_some() {
                    self.tally.count("certificates renewed");
                }
                self.rewire();
                (Ok(Done::Plain), fetched.1)
            }
        }
    }
}
