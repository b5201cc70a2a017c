//! A small AWS on one Linux machine. `docs/lab.md` is the guide.
//!
//! `berth_cloud` decides what AWS does. [`wire`] speaks its protocols, [`kernel`] makes its hardware real, and
//! [`daemon`] joins the three. [`cli`] and [`harness`] drive a running lab through [`control`].

pub mod cli;
pub mod control;
pub mod daemon;
pub mod enter;
pub mod harness;
pub mod kernel;
pub mod lifecycle;
pub mod place;
pub mod spec;
pub mod torture;
pub mod wire;
