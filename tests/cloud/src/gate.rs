//! The one way in for a client's call: faults are applied and the call is logged here.

use std::time::Duration;

use serde::Serialize;

use crate::names::spelled;
use crate::{ApiError, ApiResult, Cloud, Failure, InstanceId, Time};

spelled! {
    Service {
        Ec2 = "ec2",
        AutoScaling = "autoscaling",
        Route53 = "route53",
        S3 = "s3",
        Sts = "sts",
        CloudFormation = "cloudformation",
        CloudWatch = "monitoring",
        Metadata = "metadata",
    }
}

impl Service {
    /// As a policy spells it. The other spelling is that of endpoints and signatures.
    pub(crate) fn iam_prefix(self) -> &'static str {
        if self == Service::CloudWatch { "cloudwatch" } else { self.as_str() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// An administrator, whom no policy limits.
    Operator,
    /// Someone who has assumed the role of this name.
    Role(String),
    Instance(InstanceId),
}

impl Caller {
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Caller::Operator | Caller::Role(_) => None,
            Caller::Instance(id) => Some(id),
        }
    }
}

/// What the caller gets, and how long it takes to get it. Any effect has happened already.
#[derive(Debug)]
#[must_use]
pub struct Outcome<T> {
    pub delay: Duration,
    pub result: Result<T, CallError>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The caller cannot tell whether the call took effect.
    #[error("the connection closed without a reply")]
    NoReply,
}

/// A line of the call log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Call {
    pub time: Time,
    pub instance: Option<InstanceId>,
    pub service: Service,
    pub action: String,
    /// AWS's error code, or `Unreachable` or `ReplyLost` for a dropped connection.
    pub error: Option<&'static str>,
}

/// Faults that only the action itself can apply.
#[derive(Debug, Default)]
pub(crate) struct InFlight {
    /// Describe calls answer as of this moment.
    pub as_of: Option<Time>,
    /// A conditional write meets a rival, and takes this flag down.
    pub conflict: bool,
}

impl Cloud {
    /// Makes a call as a client does. `perform` runs unless a fault stops the call first.
    pub fn call<T>(
        &mut self,
        caller: &Caller,
        service: Service,
        action: &str,
        perform: impl FnOnce(&mut Cloud) -> ApiResult<T>,
    ) -> Outcome<T> {
        let failure = self.draw_failure(caller, service, action);
        let delay = self.admit(service, failure);
        let answer = match self.refusal(caller, service, action, failure) {
            Some(refusal) => Err(refusal),
            None => perform(self).map_err(CallError::Api),
        };
        let result = if failure == Some(Failure::ReplyLost) { Err(CallError::NoReply) } else { answer };
        self.conclude(caller, service, action, failure, result.as_ref().err());
        Outcome { delay, result }
    }

    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// Empties the log, for an owner that keeps it elsewhere.
    pub fn take_calls(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.calls)
    }

    fn admit(&mut self, service: Service, failure: Option<Failure>) -> Duration {
        let usual = if service == Service::Metadata { Duration::ZERO } else { self.delay(|delays| delays.api_call) };
        match failure {
            Some(Failure::Slow(extra)) => return usual + extra,
            Some(Failure::Stale(age)) => self.in_flight.as_of = Some(self.now - age),
            Some(Failure::Conflict) => self.in_flight.conflict = service == Service::S3,
            _ => {}
        }
        usual
    }

    fn refusal(&self, caller: &Caller, service: Service, action: &str, failure: Option<Failure>) -> Option<CallError> {
        let error = match failure? {
            Failure::Unreachable => return Some(CallError::NoReply),
            Failure::Down => unavailable(service),
            Failure::Throttled => throttled(service),
            Failure::Denied => denied(service, action, &self.identity(caller).arn),
            // Route 53 API Reference, "ChangeResourceRecordSets".
            Failure::Conflict if service == Service::Route53 => {
                ApiError::new("PriorRequestNotComplete", "An earlier change to this hosted zone is still in progress.")
            }
            Failure::Conflict | Failure::ReplyLost | Failure::Stale(_) | Failure::Slow(_) => return None,
        };
        Some(error.into())
    }

    fn conclude(
        &mut self,
        caller: &Caller,
        service: Service,
        action: &str,
        failure: Option<Failure>,
        error: Option<&CallError>,
    ) {
        let unused = std::mem::take(&mut self.in_flight).conflict;
        if !unused {
            self.spend_fault(caller, service, action);
        }
        if self.settings.log_calls {
            let error = error.map(|error| match error {
                CallError::Api(error) => error.code,
                CallError::NoReply if failure == Some(Failure::ReplyLost) => "ReplyLost",
                CallError::NoReply => "Unreachable",
            });
            let instance = caller.instance().cloned();
            self.calls.push(Call { time: self.now, instance, service, action: action.into(), error });
        }
        self.advance(self.now);
    }
}

// The three functions below follow EC2 API Reference, "Error codes"; S3 API Reference, "Error responses"; and the
// "Common Errors" page of the other services.

fn unavailable(service: Service) -> ApiError {
    let code = if service == Service::Ec2 { "Unavailable" } else { "ServiceUnavailable" };
    ApiError::new(code, "The service cannot handle the request at the moment.").with_status(503)
}

fn throttled(service: Service) -> ApiError {
    match service {
        Service::Ec2 => ApiError::new("RequestLimitExceeded", "Request limit exceeded.").with_status(503),
        Service::S3 => ApiError::new("SlowDown", "Please reduce your request rate.").with_status(503),
        Service::Metadata => ApiError::new("TooManyRequests", "Too Many Requests").with_status(429),
        _ => ApiError::new("Throttling", "Rate exceeded"),
    }
}

fn denied(service: Service, action: &str, arn: &str) -> ApiError {
    // S3 User Guide, "Required permissions for Amazon S3 API operations".
    let permission = match action {
        "ListObjectsV2" | "HeadBucket" => "ListBucket",
        "HeadObject" => "GetObject",
        "CreateMultipartUpload" | "UploadPart" | "CompleteMultipartUpload" => "PutObject",
        other => other,
    };
    let what = format!("{}:{permission}", service.iam_prefix());
    forbidden(service, arn, &format!("{what} because no identity-based policy allows the {what} action"))
}

pub(crate) fn forbidden(service: Service, arn: &str, what: &str) -> ApiError {
    let why = format!("User: {arn} is not authorized to perform: {what}");
    let error = match service {
        Service::Ec2 => {
            ApiError::new("UnauthorizedOperation", format!("You are not authorized to perform this operation. {why}"))
        }
        Service::Metadata => ApiError::new("Forbidden", "Forbidden"),
        _ => ApiError::new("AccessDenied", why),
    };
    error.with_status(403)
}
