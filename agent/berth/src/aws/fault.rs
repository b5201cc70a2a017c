//! The one place where an SDK error becomes a `Fault`.

use std::error::Error;

use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use berth_core::model::{Fault, FaultKind};

/// A detail goes into reports and logs, and AWS sets no limit on its messages.
const DETAIL_BYTES_MAX: usize = 400;

const THROTTLED: &[&str] = &[
    "EC2ThrottledException",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];
const DENIED: &[&str] = &["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
const CONFLICT: &[&str] = &["ConditionalRequestConflict", "IdempotentParameterMismatch", "PreconditionFailed"];

/// Refusals whose own words do not help, or hold a time or a signature.
const ADVICE: &[(&[&str], &str)] = &[
    (&["NoSuchBucket"], "check the bucket's name, or create it"),
    (
        &["AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "PermanentRedirect"],
        "the bucket is in another region; use the bucket's region",
    ),
    (
        &["AuthFailure", "ExpiredToken", "InvalidAccessKeyId", "InvalidClientTokenId", "InvalidToken"],
        "the AWS credentials are wrong or have expired; renew them",
    ),
    (
        &["RequestExpired", "RequestTimeTooSkewed", "SignatureDoesNotMatch"],
        "check this machine's clock and its AWS credentials",
    ),
];

/// What follows one of these in a message differs from call to call.
const VARYING_TAILS: &[&str] = &["Encoded authorization failure message", "(Service:", "Request ID:", "RequestId:"];

/// A failed call. It keeps AWS's own words, since some refusals mean that there is nothing to do.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) fault: Fault,
    code: String,
    message: String,
}

impl Failure {
    pub(crate) fn new<E>(action: &str, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let unanswered = |kind, detail: &str| Self {
            fault: Fault::new(kind, action, shorten(detail, DETAIL_BYTES_MAX)),
            code: String::new(),
            message: String::new(),
        };
        match error {
            SdkError::ServiceError(context) => {
                let (status, error) = (context.raw().status().as_u16(), context.err());
                Self::answered(action, status, error.code().unwrap_or_default(), error.message().unwrap_or_default())
            }
            SdkError::ConstructionFailure(_) => unanswered(FaultKind::Refused, &root_cause(error)),
            SdkError::TimeoutError(_) => unanswered(FaultKind::Undecided, "timed out"),
            SdkError::DispatchFailure(failure) if failure.is_timeout() => unanswered(FaultKind::Undecided, "timed out"),
            SdkError::DispatchFailure(_) if lacks_credentials(error) => {
                // Its first sentence only: a list of the providers follows.
                let cause = root_cause(error);
                let cause = cause.split(". ").next().unwrap_or_default();
                let advice = "give the instance a profile, or set AWS_PROFILE or AWS_ACCESS_KEY_ID";
                unanswered(FaultKind::Refused, &format!("no AWS credentials: {cause}; {advice}"))
            }
            _ => unanswered(FaultKind::Undecided, &root_cause(error)),
        }
    }

    pub(crate) fn answered(action: &str, status: u16, code: &str, message: &str) -> Self {
        let advice = ADVICE.iter().find(|(codes, _)| codes.contains(&code)).map(|(_, advice)| *advice);
        let kind = match status {
            _ if THROTTLED.contains(&code) => FaultKind::Throttled,
            _ if DENIED.contains(&code) => FaultKind::Denied,
            _ if CONFLICT.contains(&code) => FaultKind::Conflict,
            _ if advice.is_some() => FaultKind::Refused,
            401 | 403 => FaultKind::Denied,
            412 => FaultKind::Conflict,
            429 => FaultKind::Throttled,
            300..500 => FaultKind::Refused,
            // A server's error, or a success whose body could not be read.
            _ => FaultKind::Undecided,
        };
        let name = if code.is_empty() { format!("HTTP {status}") } else { code.to_owned() };
        let detail = match advice.unwrap_or_else(|| steady_part(message)) {
            "" => name,
            words => format!("{name}: {words}"),
        };
        let fault = Fault::new(kind, action, shorten(&detail, DETAIL_BYTES_MAX));
        Self { fault, code: code.to_owned(), message: message.to_owned() }
    }

    pub(crate) fn is(&self, code: &str) -> bool {
        self.code == code
    }

    /// For the services that have one code for every refusal.
    pub(crate) fn says(&self, code: &str, words: &str) -> bool {
        self.is(code) && self.message.contains(words)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        failure.fault
    }
}

pub(crate) trait During<T> {
    /// Names the IAM action that the call needs, and counts the call.
    fn during(self, action: &str) -> Result<T, Failure>;
}

impl<T, E: ProvideErrorMetadata + Error + 'static> During<T> for Result<T, SdkError<E, HttpResponse>> {
    fn during(self, action: &str) -> Result<T, Failure> {
        let result = self.map_err(|error| Failure::new(action, &error));
        super::tally::count(action, result.as_ref().err().map(|failure| failure.fault.kind));
        result
    }
}

/// An answer that lacks a field. Skipping the item instead would make it look deleted.
pub(crate) fn incomplete(action: &str, field: &str) -> Fault {
    Fault::new(FaultKind::Undecided, action, format!("its answer has no valid {field}"))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The outer layers say only "dispatch failure" and the like.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let text = causes(error).last().map(ToString::to_string).unwrap_or_default();
    text.lines().next().unwrap_or_default().to_owned()
}

/// The SDK gives these errors no type that can be named from here.
fn lacks_credentials(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| cause.to_string().contains("credential"))
}

fn steady_part(message: &str) -> &str {
    let end = VARYING_TAILS.iter().filter_map(|tail| message.find(tail)).min().unwrap_or(message.len());
    message[..end].trim_end_matches([' ', '.', ',', '(', '\n'])
}

pub(crate) fn shorten(text: &str, bytes_max: usize) -> String {
    const MARK: &str = "...";
    if text.len() <= bytes_max {
        return text.to_owned();
    }
    format!("{}{MARK}", &text[..text.floor_char_boundary(bytes_max - MARK.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_decides_before_the_status() {
        for (status, code, kind) in [
            (503, "RequestLimitExceeded", FaultKind::Throttled),
            (400, "Throttling", FaultKind::Throttled),
            (403, "UnauthorizedOperation", FaultKind::Denied),
            (403, "", FaultKind::Denied),
            (403, "ExpiredToken", FaultKind::Refused),
            (400, "VolumeInUse", FaultKind::Refused),
            (404, "NoSuchBucket", FaultKind::Refused),
            (400, "IdempotentParameterMismatch", FaultKind::Conflict),
            (409, "ConditionalRequestConflict", FaultKind::Conflict),
            (412, "", FaultKind::Conflict),
            (500, "InternalError", FaultKind::Undecided),
            (200, "", FaultKind::Undecided),
        ] {
            assert_eq!(Failure::answered("a:B", status, code, "").fault.kind, kind, "{status} {code}");
        }
    }

    #[test]
    fn equal_failures_give_equal_faults() {
        let fault = |blob: &str| {
            let message = format!("You are not authorized. Encoded authorization failure message: {blob}");
            Failure::answered("ec2:AttachVolume", 403, "UnauthorizedOperation", &message).fault
        };
        assert_eq!(fault("aaa"), fault("bbb"));
        assert_eq!(fault("aaa").detail, "UnauthorizedOperation: You are not authorized");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(shorten("ééééé", 8), "éé...");
        assert_eq!(shorten("éééé", 8), "éééé");
    }
}
