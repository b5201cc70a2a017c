//! Tells by the names in a folder which tool has filled it, and with how many clusters.

use std::collections::BTreeMap;

use super::gardener::{self, Entry};
use super::{Object, Refusal};

/// From etcd-manager's `pkg/backup`. The mark is written after the data.
const KOPS_DATA: &str = "etcd.backup.gz";
const KOPS_MARK: &str = "_etcd_backup.meta";
const DATABASE: &str = "member/snap/db";

pub enum Layout<'a> {
    File(&'a Object),
    /// The oldest first.
    Kops(Vec<KopsBackup<'a>>),
    Gardener(Vec<Entry<'a>>),
}

#[derive(Default)]
pub struct KopsBackup<'a> {
    folder: &'a str,
    pub data: Option<&'a Object>,
    pub is_marked: bool,
}

impl KopsBackup<'_> {
    /// For one that is not whole.
    pub fn flaw(&self) -> String {
        format!("{} lacks {}", shown(self.folder), if self.data.is_some() { KOPS_MARK } else { KOPS_DATA })
    }
}

impl<'a> Layout<'a> {
    pub fn of(objects: &'a [Object]) -> Result<Self, Refusal> {
        let kops = kops_backups(objects).into_iter().map(|(folder, backups)| (shown(folder), Self::Kops(backups)));
        let chains =
            gardener::chains(objects).into_iter().map(|(folder, chain)| (shown(folder), Self::Gardener(chain)));
        let databases = objects.iter().filter(|it| is_database(&it.name)).map(|it| (it.name.clone(), Self::File(it)));
        let mut clusters = Vec::from_iter(kops.chain(chains).chain(databases));
        if clusters.len() > 1 {
            return Err(Refusal::SeveralClusters(clusters.into_iter().map(|(place, _)| place).collect()));
        }
        match (clusters.pop(), objects) {
            (Some((_, layout)), _) => Ok(layout),
            (None, []) => Err(Refusal::EmptyFolder),
            (None, [only]) => Ok(Self::File(only)),
            // Nothing says that they are of one cluster, so the newest may be the wrong one.
            (None, _) => Err(Refusal::UnknownLayout(objects.iter().map(|it| it.name.clone()).collect())),
        }
    }
}

/// By their cluster's folder. A backup's own is named by its time.
fn kops_backups(objects: &[Object]) -> BTreeMap<&str, Vec<KopsBackup<'_>>> {
    let mut backups = BTreeMap::<&str, KopsBackup>::new();
    for object in objects {
        match split(&object.name) {
            (folder, KOPS_DATA) => backups.entry(folder).or_default().data = Some(object),
            (folder, KOPS_MARK) => backups.entry(folder).or_default().is_marked = true,
            _ => {}
        }
    }
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for (folder, backup) in backups {
        let (parent, name) = split(folder);
        // One that was copied to a folder such as `main` is not to be ranked against its neighbour `events`.
        let cluster = if name.starts_with(|first: char| first.is_ascii_digit()) { parent } else { folder };
        clusters.entry(cluster).or_default().push(KopsBackup { folder, ..backup });
    }
    clusters
}

/// The folder may be the data directory, or lie above or within it.
fn is_database(name: &str) -> bool {
    ["snap/db", DATABASE].contains(&name) || name.strip_suffix(DATABASE).is_some_and(|rest| rest.ends_with('/'))
}

/// The folder, and the last part.
pub fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

fn shown(folder: &str) -> String {
    if folder.is_empty() { "./".to_owned() } else { format!("{folder}/") }
}
