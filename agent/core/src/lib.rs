//! Berth's model, configuration and planner. Nothing here does I/O, reads a clock or knows the AWS SDK.

pub mod advice;
pub mod check;
pub mod config;
pub mod etcd;
pub mod iam;
pub mod model;
pub mod observe;
pub mod plan;
pub mod prospects;
pub mod record;
pub mod software;
pub mod status;
pub mod step;
