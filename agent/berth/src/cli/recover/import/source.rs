//! Where an import comes from: this machine, or any bucket.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use aws_config::SdkConfig;
use berth_backup::import::{Contents, Object, Shelf};
use berth_core::model::{Fault, FaultKind};
use prost::bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::bucket::{Bucket, Download};

/// Years of deltas. Somebody who names `/` is not kept waiting for long.
const FILES_MAX: usize = 1_000_000;
/// Objects that are read ahead wait in memory.
const READ_AHEAD_BYTES_MAX: u64 = 4 << 20;
const READ_AHEAD_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Local(PathBuf),
    /// The key is that of an object, or else a folder's.
    S3 {
        bucket: String,
        key: String,
    },
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_scheme = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            Some(("s3", place)) => match place.split_once('/').unwrap_or((place, "")) {
                ("", _) => Err("it names no bucket; write s3://BUCKET/KEY"),
                (bucket, key) => Ok(Self::S3 { bucket: bucket.to_owned(), key: key.to_owned() }),
            },
            Some(_) => Err("only s3:// is read from afar; copy it to this machine first"),
            None if text.is_empty() => Err("name a file, a folder, or s3://BUCKET/KEY"),
            None => Ok(Self::Local(text.into())),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::S3 { bucket, key } => write!(f, "s3://{bucket}/{key}"),
        }
    }
}

impl Source {
    /// The shelf blocks, so it is for a thread outside the runtime.
    pub async fn open(&self, sdk: &SdkConfig) -> Result<(Box<dyn Shelf + Send>, Contents)> {
        match self {
            Self::Local(path) => open_local(path),
            Self::S3 { bucket, key } => open_remote(Bucket::foreign(sdk, bucket).await, key).await,
        }
    }
}

fn open_local(path: &Path) -> Result<(Box<dyn Shelf + Send>, Contents)> {
    let about = path.metadata()?;
    if !about.is_dir() {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        return Ok((Box::new(Local::File(path.into())), Contents::File(Object { name, size: about.len() })));
    }
    let (mut objects, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        let unreadable = || format!("cannot read {}", path.join(&folder).display());
        for entry in fs::read_dir(path.join(&folder)).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let Some(name) = entry.file_name().to_str().map(|name| format!("{folder}{name}")) else { continue };
            // A link to a file is followed. One to a folder could lead in a circle.
            if entry.file_type().with_context(unreadable)?.is_dir() {
                folders.extend((name != "lost+found").then(|| format!("{name}/")));
            } else if let Some(about) = entry.path().metadata().ok().filter(fs::Metadata::is_file) {
                objects.push(Object { name, size: about.len() });
            }
        }
        ensure!(objects.len() <= FILES_MAX, "it holds too many files; name the folder of the backups");
    }
    objects.sort_by(|a, b| a.name.cmp(&b.name));
    Ok((Box::new(Local::Folder(path.into())), Contents::Folder(objects)))
}

enum Local {
    File(PathBuf),
    Folder(PathBuf),
}

impl Shelf for Local {
    fn open(&self, object: &Object) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(match self {
            Self::File(path) => File::open(path)?,
            Self::Folder(path) => File::open(path.join(&object.name))?,
        }))
    }
}

async fn open_remote(bucket: Bucket, key: &str) -> Result<(Box<dyn Shelf + Send>, Contents)> {
    let shelf = |folder: &str| -> Box<dyn Shelf + Send> {
        let (bucket, folder) = (bucket.clone(), folder.to_owned());
        Box::new(Remote { bucket, folder, runtime: Handle::current(), ahead: RefCell::default() })
    };
    let (parent, name) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
    let found = if name.is_empty() { Ok(None) } else { bucket.size_of(key).await };
    let denial = match found {
        Ok(Some(size @ 1..)) => return Ok((shelf(parent), Contents::File(Object { name: name.to_owned(), size }))),
        Ok(_) => None,
        // S3 also says so of a key that is missing, to those who may list only some folders.
        Err(fault) if fault.kind == FaultKind::Denied => Some(fault),
        Err(fault) => return Err(fault.into()),
    };
    let folder = if name.is_empty() { key.to_owned() } else { format!("{key}/") };
    let listed = match (bucket.list_many(&folder).await, denial) {
        (Ok((listed, _)), _) if !listed.is_empty() => listed,
        (Err(unlisted), Some(unread)) => bail!("{unread}; and as a folder: {unlisted}"),
        (Err(fault), None) | (Ok(_), Some(fault)) => return Err(fault.into()),
        (Ok(_), None) => bail!("there is no such object or folder, or it is empty"),
    };
    let objects = listed
        .into_iter()
        .filter(|it| !it.key.ends_with('/'))
        .filter_map(|it| Some(Object { name: it.key.strip_prefix(&folder)?.to_owned(), size: it.bytes }));
    Ok((shelf(&folder), Contents::Folder(objects.collect())))
}

type Fetch = JoinHandle<Result<Vec<u8>, Fault>>;

struct Remote {
    bucket: Bucket,
    folder: String,
    runtime: Handle,
    ahead: RefCell<HashMap<String, Fetch>>,
}

impl Remote {
    fn download(&self, object: &Object) -> impl Future<Output = Result<Download, Fault>> + use<> {
        let (bucket, key) = (self.bucket.clone(), format!("{}{}", self.folder, object.name));
        async move {
            let why = || format!("{} has gone since it was listed; run this again", bucket.url_of(&key));
            bucket.download(&key).await?.ok_or_else(|| Fault::new(FaultKind::Conflict, "s3:GetObject", why()))
        }
    }
}

impl Shelf for Remote {
    fn open(&self, object: &Object) -> io::Result<Box<dyn Read + '_>> {
        if let Some(fetch) = self.ahead.borrow_mut().remove(&object.name) {
            return Ok(Box::new(Cursor::new(self.runtime.block_on(fetch)?.map_err(io::Error::other)?)));
        }
        let download = self.runtime.block_on(self.download(object)).map_err(io::Error::other)?;
        Ok(Box::new(Incoming { runtime: &self.runtime, download, piece: Cursor::default() }))
    }

    fn read_ahead(&self, object: &Object) {
        let mut ahead = self.ahead.borrow_mut();
        if object.size <= READ_AHEAD_BYTES_MAX && ahead.len() < READ_AHEAD_MAX && !ahead.contains_key(&object.name) {
            let download = self.download(object);
            let fetch = async move { download.await?.whole(READ_AHEAD_BYTES_MAX as usize).await };
            ahead.insert(object.name.clone(), self.runtime.spawn(fetch));
        }
    }
}

struct Incoming<'a> {
    runtime: &'a Handle,
    download: Download,
    piece: Cursor<Bytes>,
}

impl Read for Incoming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 {
            let Some(piece) = self.runtime.block_on(self.download.next()).map_err(io::Error::other)? else {
                return Ok(0);
            };
            self.piece = Cursor::new(piece);
        }
        self.piece.read(buffer)
    }
}
