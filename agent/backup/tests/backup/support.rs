//! What the tests share: small builders, and the samples.

use std::fs;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::{Path, PathBuf};

use berth_backup::segment::{Event, KeyValue, Revision, Writer};
use berth_backup::{Catalog, Epoch, Folded, Manifest, Name, Options, SegmentName, SnapshotName, snapshot};
use jiff::Timestamp;
use tempfile::TempDir;

pub fn epoch(number: u64) -> Epoch {
    Epoch { number, token: "0a1b".into() }
}

/// Counts from a Monday's midnight.
pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_767_571_200 + second).unwrap()
}

/// A number from the environment, for a longer run than CI's.
pub fn knob(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// In memory, since every fold syncs its file.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// Revision N puts the key `secret-N`, at second N.
pub fn segment(revisions: RangeInclusive<i64>) -> (SegmentName, Vec<u8>) {
    let mut writer = Writer::new(Vec::new(), epoch(1)).unwrap();
    for number in revisions {
        let key = format!("secret-{number}");
        let (key, value) = (key.as_bytes(), &b"secret"[..]);
        let put = KeyValue { key, value, create_revision: number, mod_revision: number, version: 1, lease: 0 };
        writer.push(Revision { number, time: at(number), term: 2 }, [Event::Put(put)]).unwrap();
    }
    writer.finish().unwrap()
}

pub fn save(directory: &Path, (name, bytes): (SegmentName, Vec<u8>)) -> (SegmentName, PathBuf) {
    let path = directory.join(format!("{}-{}.seg", name.first, name.last));
    fs::write(&path, bytes).unwrap();
    (name, path)
}

pub fn fold(
    snapshot: &Path,
    segments: &[(SegmentName, PathBuf)],
    out: &Path,
    options: Options,
) -> berth_backup::Result<Folded> {
    berth_backup::fold(snapshot, segments, out, &options, |_| ControlFlow::Continue(()))
}

/// A listing, made up. Times are seconds for [`at`].
#[derive(Clone, Debug, Default)]
pub struct Listing(pub Vec<Name>);

impl Listing {
    pub fn snapshot(&mut self, number: u64, bounds: RangeInclusive<i64>, time: i64) -> SnapshotName {
        let name = SnapshotName::new(epoch(number), *bounds.start(), *bounds.end(), at(time));
        self.0.extend([name.blob(), name.manifest()]);
        name
    }

    pub fn segment(&mut self, number: u64, revisions: RangeInclusive<i64>, times: RangeInclusive<i64>) -> Name {
        let (mut name, _) = segment(1..=1);
        (name.epoch, name.first, name.last) = (epoch(number), *revisions.start(), *revisions.end());
        (name.earliest, name.latest) = (at(*times.start()), at(*times.end()));
        self.0.push(Name::Segment(name.clone()));
        Name::Segment(name)
    }

    pub fn delete(&mut self, names: &[Name]) {
        self.0.retain(|name| !names.contains(name));
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.0.iter().map(|name| (name.to_string(), 1000)))
    }
}

/// The `backups/` folder of a cluster, as the first release of these formats wrote it from etcd 3.5.16.
pub struct Samples {
    pub catalog: Catalog,
    pub manifest: Manifest,
}

impl Samples {
    pub fn open() -> Self {
        let within = |path: PathBuf| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        let files = within(Self::path("")).flat_map(within).flat_map(within);
        let name = |path: &Path| path.strip_prefix(Self::path("")).unwrap().to_str().unwrap().to_owned();
        let catalog = Catalog::new(files.map(|path| (name(&path), path.metadata().unwrap().len())));
        let snapshot = &catalog.snapshots().next().unwrap().name;
        Self { manifest: Manifest::parse(&Self::read(snapshot.manifest()), snapshot).unwrap(), catalog }
    }

    pub fn path(name: impl ToString) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name.to_string())
    }

    pub fn read(name: impl ToString) -> Vec<u8> {
        fs::read(Self::path(name)).unwrap()
    }

    pub fn blob(&self) -> Vec<u8> {
        Self::read(&self.manifest.snapshot)
    }

    pub fn snapshot(&self) -> Vec<u8> {
        let mut plain = Vec::new();
        snapshot::decode(&self.blob()[..], &self.manifest.digest, &mut plain).unwrap();
        plain
    }

    pub fn segment(&self) -> (SegmentName, PathBuf) {
        let name = &self.catalog.segments().next().unwrap().name;
        (name.clone(), Self::path(name))
    }
}

/// An error with its causes, as a log would show it.
pub fn told(error: &dyn std::error::Error) -> String {
    error.source().map_or(error.to_string(), |source| format!("{error}: {}", told(source)))
}
