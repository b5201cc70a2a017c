//! AWS as a seeded state machine, with no I/O and no clock.
//!
//! A [`Cloud`] is one account in one region. Its owner moves its time with [`Cloud::advance`], applies the
//! [`Effect`]s that it asks for, and reports what the instances do. The same seed and inputs give the same history.
//!
//! There are three ways to use it:
//! - Getters such as [`Cloud::volume`] tell the truth, for checkers.
//! - Typed calls such as [`Cloud::attach_volume`] act at once, for set-up and for CloudFormation.
//! - [`Cloud::call`] wraps a typed call as a client's: it is logged, takes time and meets [`Fault`]s.
//!
//! Comments name the page of AWS's documentation that a behaviour follows. Where AWS leaves something open, the model
//! takes the less convenient reading. None of it has been compared with a real account.

mod autoscaling;
mod cloud;
pub mod cloudformation;
mod cloudwatch;
mod ec2;
mod effect;
mod error;
mod faults;
mod gate;
mod iam;
mod identity;
mod metadata;
mod names;
mod resolver;
mod route53;
mod s3;
mod settings;
mod table;
mod time;

pub use autoscaling::*;
pub use cloud::Cloud;
pub use cloudwatch::*;
pub use ec2::*;
pub use effect::{Disk, Effect, Link};
pub use error::{ApiError, ApiResult};
pub use faults::{CallFault, Failure, Fault, Rates};
pub use gate::{Call, CallError, Caller, Outcome, Service};
pub use iam::{Access, Policy, Role};
pub use identity::{Identity, role_access_key};
pub use names::*;
pub use resolver::Resolution;
pub use route53::{Change, ChangeAction, HostedZone, RecordChange, RecordSet};
pub use s3::*;
pub use settings::{Delays, Hosts, Settings};
pub use time::Time;
