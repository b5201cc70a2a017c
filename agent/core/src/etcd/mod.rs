//! What Berth knows about etcd as a program: its versions, its flags and its ways of dying.

mod death;
mod extra_flag;
mod flags;
mod path;
mod settings;
mod version;

pub use death::{Damage, EtcdDeath};
pub(crate) use extra_flag::ExtraFlag;
pub use flags::{Bootstrap, Identity, Launch, TlsPaths, flags};
pub use settings::Settings;
pub use version::{BadVersion, EtcdVersion, Support};
