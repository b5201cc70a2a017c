//! The cluster's CAs and the certificates that come from them. docs/tls.md has the user's view.
//!
//! Nothing here knows AWS or reads a clock, and no error or `Debug` output holds a key.

mod adopted;
mod authorities;
mod client;
mod client_dir;
mod configured;
mod documents;
mod files;
mod issue;
mod leaf_dir;
mod pem;
mod request;
mod verify;

pub use adopted::{CaFiles, Visitor};
pub use authorities::Authorities;
pub use client::{ClientFiles, ClientName, ClientPaths, ClientRequest};
pub use client_dir::{ClientDir, Need};
pub use configured::Keys;
pub use documents::{Answer, Decision, Issued, Trust};
pub use leaf_dir::{AgentCredentials, LeafDir, Validity};
