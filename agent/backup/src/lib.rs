//! Berth's backups as data: their formats, what a listing of them can restore, folding, merging and retention.
//! [`import`] reads the backups of other tools.
//!
//! A backup is a full [`snapshot`] plus a log of every later revision, in [`segment`]s. A [`Catalog`] picks the
//! [`Chain`] that leads to a point, and [`fold`] turns it into a snapshot that etcd's own tool restores.
//!
//! Everything here is synchronous and knows nothing of AWS. No error holds a key or a value.

mod bolt;
mod catalog;
mod database;
mod document;
mod error;
mod fold;
mod hashed;
pub mod import;
mod key_value;
pub mod merge;
mod name;
pub mod retention;
pub mod segment;
pub mod snapshot;

pub use catalog::{Catalog, Chain, Listed, Point, Unrestorable, Window};
pub use database::{Inspection, inspect};
pub use document::{Auth, Comparison, Manifest, Proof};
pub use error::{Error, Result};
pub use fold::{Folded, History, Options, Progress, fold};
pub use name::{Epoch, Name, ProofName, SegmentName, SnapshotName};
