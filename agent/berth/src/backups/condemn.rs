//! Notes that an object is damaged, so that every later listing goes round it and retention keeps another in its place.

use std::io;

use berth_backup::{Error, Manifest, Name, segment, snapshot};

use super::thread::{Priority, read_on_thread};
use super::{DOCUMENT_BYTES_MAX, Store, StoreError, key_of};

impl Store {
    /// Reads the object once more, straight from the bucket: the first reader's disk may have been at fault, or the
    /// object may be sound and of a later format. Says whether it left a note.
    pub async fn condemn(&self, name: &Name) -> Result<bool, StoreError> {
        let (noted, verdict) = match name.clone() {
            Name::Segment(named) => {
                let check = move |bytes| Ok(segment::check(bytes, &named).map(drop));
                (name.clone(), read_on_thread(Priority::Low, self.open(name).await?, drop, check).await?)
            }
            Name::Manifest(named) => {
                let bytes = self.open(name).await?.whole(DOCUMENT_BYTES_MAX).await?;
                (named.blob(), Manifest::parse(&bytes, &named).map(drop))
            }
            Name::Blob(named) => {
                let digest = self.manifest(&named).await?.digest;
                let check = move |bytes| Ok(snapshot::decode(bytes, &digest, io::sink()));
                (name.clone(), read_on_thread(Priority::Low, self.open(name).await?, drop, check).await?)
            }
            Name::Proof(_) | Name::Damage(_) => return Ok(false),
        };
        let Some(cause) = verdict.err().filter(Error::is_damage) else { return Ok(false) };
        self.bucket.create(&key_of(&Name::Damage(Box::new(noted))), format!("{name}: {cause}\n")).await?;
        Ok(true)
    }
}
