//! The host module against the real kernel and real etcd. These tests need root, and fail without it. Each has mount
//! and network namespaces and loop devices of its own. What needs systemd is tested in the lab.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]

mod archives;
mod data;
mod devices;
#[path = "../cloud/fake.rs"]
#[allow(dead_code, reason = "only its bucket is used here")]
mod fake;
mod files;
mod member;
mod recovery;
mod rig;
mod routing;
mod space;
