//! A statement's conditions: IAM User Guide, "IAM JSON policy elements: Condition operators" and "Single-valued vs.
//! multivalued context keys".

use serde_json::Value;

use super::Access;
use super::policy::{is_like, texts};

/// The keys that the model puts into a request, in lower case. A name that ends with a slash takes a tag's key.
const SINGLE_VALUED: [&str; 9] = [
    "aws:requesttag/",
    "aws:resourcetag/",
    "autoscaling:resourcetag/",
    "cloudwatch:namespace",
    "ec2:createaction",
    "ec2:resourcetag/",
    // No request has it, since the model has no KMS.
    "kms:viaservice",
    "s3:if-none-match",
    "s3:prefix",
];
const MULTIVALUED: [&str; 4] = [
    "aws:tagkeys",
    "route53:changeresourcerecordsetsactions",
    "route53:changeresourcerecordsetsnormalizedrecordnames",
    "route53:changeresourcerecordsetsrecordtypes",
];

#[derive(Clone, Debug)]
pub(super) struct Condition {
    key: String,
    values: Vec<String>,
    test: Test,
}

#[derive(Clone, Copy, Debug)]
enum Test {
    Null,
    Text { set: Option<Set>, wildcards: bool, negated: bool, if_exists: bool },
}

#[derive(Clone, Copy, Debug)]
enum Set {
    All,
    Any,
}

impl Condition {
    pub fn parse(operator: &str, key: &str, values: &Value) -> Result<Self, String> {
        let test = Test::parse(operator).ok_or_else(|| format!("the lab does not know the operator {operator}"))?;
        let (lower, values) = (key.to_lowercase(), texts(values)?);
        let names = |known: &&str| if known.ends_with('/') { lower.starts_with(known) } else { lower == *known };
        let multivalued = MULTIVALUED.iter().any(names);
        if !multivalued && !SINGLE_VALUED.iter().any(names) {
            return Err(format!("the lab does not know the condition key {key}"));
        }
        match test {
            Test::Null if values != ["true"] && values != ["false"] => Err("Null takes true or false".into()),
            // AWS accepts both, and warns that they do not do what they seem to.
            Test::Text { set, .. } if set.is_some() != multivalued => {
                Err(format!("ForAllValues and ForAnyValue go with multivalued keys only, and always: see {key}"))
            }
            _ => Ok(Self { key: lower, values, test }),
        }
    }

    pub fn holds(&self, access: &Access) -> bool {
        let given = access.keys.get(&self.key).map_or(&[][..], Vec::as_slice);
        let Test::Text { set, wildcards, negated, if_exists } = self.test else {
            return given.is_empty() == (self.values == ["true"]);
        };
        let passes = |value: &String| {
            self.values.iter().any(|wanted| if wildcards { is_like(wanted, value) } else { wanted == value }) != negated
        };
        match set {
            _ if given.is_empty() && if_exists => true,
            None if given.is_empty() => negated,
            Some(Set::All) => given.iter().all(passes),
            Some(Set::Any) | None => given.iter().any(passes),
        }
    }
}

impl Test {
    fn parse(operator: &str) -> Option<Self> {
        let (set, rest) = match operator.split_once(':') {
            None if operator == "Null" => return Some(Self::Null),
            None => (None, operator),
            Some(("ForAllValues", rest)) => (Some(Set::All), rest),
            Some(("ForAnyValue", rest)) => (Some(Set::Any), rest),
            Some(_) => return None,
        };
        let name = rest.strip_suffix("IfExists").unwrap_or(rest);
        let (wildcards, negated) = match name {
            "StringEquals" => (false, false),
            "StringNotEquals" => (false, true),
            "StringLike" => (true, false),
            "StringNotLike" => (true, true),
            _ => return None,
        };
        Some(Self::Text { set, wildcards, negated, if_exists: name != rest })
    }
}
