//! A bucket's encryption, public access block and lifecycle rules.

use std::str::FromStr;

use berth_cloud::{ApiError, ApiResult, BucketEncryption, Cloud, LifecycleRule, PUBLIC_ACCESS_SETTINGS};

use super::{Call, Handler, document, malformed_xml, not_implemented};
use crate::wire::xml::{Node, Xml};
use crate::wire::{Response, respond};

/// The method, the query parameter, the action, the permission that it needs, and the handler.
type Route = (&'static str, &'static [&'static str; 1], &'static str, &'static str, Handler);

const BLOCK: &[&str; 1] = &["publicAccessBlock"];
const ROUTES: [Route; 8] = [
    ("GET", &["encryption"], "GetBucketEncryption", "GetEncryptionConfiguration", encryption),
    ("PUT", &["encryption"], "PutBucketEncryption", "PutEncryptionConfiguration", set_encryption),
    ("GET", BLOCK, "GetPublicAccessBlock", "GetBucketPublicAccessBlock", block),
    ("PUT", BLOCK, "PutPublicAccessBlock", "PutBucketPublicAccessBlock", set_block),
    ("DELETE", BLOCK, "DeletePublicAccessBlock", "PutBucketPublicAccessBlock", delete_block),
    ("GET", &["lifecycle"], "GetBucketLifecycleConfiguration", "GetLifecycleConfiguration", lifecycle),
    ("PUT", &["lifecycle"], "PutBucketLifecycleConfiguration", "PutLifecycleConfiguration", set_lifecycle),
    ("DELETE", &["lifecycle"], "DeleteBucketLifecycle", "PutLifecycleConfiguration", delete_lifecycle),
];

pub(super) fn route(call: &Call) -> Option<(&'static str, Handler, &'static [&'static str])> {
    let fits = |(method, [parameter], ..): &Route| call.request.method() == *method && call.has(parameter);
    let (_, parameters, action, _, handler) = ROUTES.into_iter().find(fits).filter(|_| call.key.is_empty())?;
    Some((action, handler, parameters))
}

/// These calls' permissions have other names than the calls.
pub(super) fn permission(action: &str) -> &str {
    ROUTES.into_iter().find(|route| route.2 == action).map_or(action, |route| route.3)
}

fn absent(code: &'static str, what: &str) -> ApiError {
    ApiError::new(code, format!("The {what} configuration does not exist")).with_status(404)
}

fn parsed<T: FromStr>(node: Option<&Node>, name: &str) -> ApiResult<Option<T>> {
    node.and_then(|node| node.text_of(name)).map(|text| text.parse().map_err(|_| malformed_xml())).transpose()
}

fn encryption(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let encryption = &cloud.bucket(&call.bucket)?.configuration.encryption;
    Ok(document("ServerSideEncryptionConfiguration", |xml| {
        xml.element("Rule", |xml| {
            xml.text("BucketKeyEnabled", encryption.bucket_key).element("ApplyServerSideEncryptionByDefault", |xml| {
                xml.text("SSEAlgorithm", &encryption.algorithm).optional("KMSMasterKeyID", encryption.key.as_ref());
            });
        });
    }))
}

fn set_encryption(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let root = call.document()?;
    let rule = root.child("Rule");
    let cipher = rule.and_then(|rule| rule.child("ApplyServerSideEncryptionByDefault"));
    cloud.bucket_configuration_mut(&call.bucket)?.encryption = BucketEncryption {
        algorithm: parsed(cipher, "SSEAlgorithm")?.ok_or_else(malformed_xml)?,
        key: parsed(cipher, "KMSMasterKeyID")?,
        bucket_key: parsed(rule, "BucketKeyEnabled")?.unwrap_or(false),
    };
    Ok(respond(200, ""))
}

fn block(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let block = cloud.bucket(&call.bucket)?.configuration.public_access_block;
    let block = block.ok_or_else(|| absent("NoSuchPublicAccessBlockConfiguration", "public access block"))?;
    Ok(document("PublicAccessBlockConfiguration", |xml| {
        for (name, is_on) in PUBLIC_ACCESS_SETTINGS.into_iter().zip(block) {
            xml.text(name, is_on);
        }
    }))
}

fn set_block(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let root = call.document()?;
    let block = PUBLIC_ACCESS_SETTINGS.map(|name| root.text_of(name) == Some("true"));
    cloud.bucket_configuration_mut(&call.bucket)?.public_access_block = Some(block);
    Ok(respond(200, ""))
}

fn delete_block(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    cloud.bucket_configuration_mut(&call.bucket)?.public_access_block = None;
    Ok(respond(204, ""))
}

fn lifecycle(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let rules = &cloud.bucket(&call.bucket)?.configuration.lifecycle;
    if rules.is_empty() {
        return Err(absent("NoSuchLifecycleConfiguration", "lifecycle"));
    }
    Ok(document("LifecycleConfiguration", |xml| {
        xml.each("Rule", rules, write_rule);
    }))
}

fn write_rule(xml: &mut Xml, rule: &LifecycleRule) {
    xml.optional("ID", rule.id.as_ref()).text("Status", if rule.enabled { "Enabled" } else { "Disabled" });
    xml.element("Filter", |xml| {
        match &rule.tag {
            None => xml.text("Prefix", &rule.prefix),
            Some((key, value)) => xml.element("And", |xml| {
                xml.text("Prefix", &rule.prefix).element("Tag", |xml| {
                    xml.text("Key", key).text("Value", value);
                });
            }),
        };
    });
    xml.each("Transition", &rule.transitions, |xml, (days, class)| {
        xml.text("Days", days).text("StorageClass", class);
    });
    if rule.expires_delete_markers {
        xml.texts("Expiration", "ExpiredObjectDeleteMarker", [true]);
    }
    for (action, name, days) in [
        ("Expiration", "Days", rule.expiration_days),
        ("NoncurrentVersionExpiration", "NoncurrentDays", rule.noncurrent_days),
        ("AbortIncompleteMultipartUpload", "DaysAfterInitiation", rule.abort_upload_days),
    ] {
        xml.each(action, days, |xml, days| {
            xml.text(name, days);
        });
    }
}

fn set_lifecycle(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let rules = call.document()?.children.iter().map(read_rule).collect::<ApiResult<_>>()?;
    cloud.bucket_configuration_mut(&call.bucket)?.lifecycle = rules;
    Ok(respond(200, ""))
}

fn read_rule(rule: &Node) -> ApiResult<LifecycleRule> {
    let filter = rule.child("Filter").map_or(rule, |filter| filter.child("And").unwrap_or(filter));
    let (tag, expiration) = (filter.child("Tag"), rule.child("Expiration"));
    if expiration.is_some_and(|expiration| expiration.child("Date").is_some()) {
        return Err(not_implemented("an expiration by date"));
    }
    let transition =
        |node| parsed(Some(node), "Days")?.zip(parsed(Some(node), "StorageClass")?).ok_or_else(malformed_xml);
    let transitions = rule.children.iter().filter(|child| child.name == "Transition").map(transition);
    Ok(LifecycleRule {
        id: parsed(Some(rule), "ID")?,
        enabled: rule.text_of("Status").ok_or_else(malformed_xml)? == "Enabled",
        prefix: filter.text_of("Prefix").unwrap_or_default().into(),
        tag: parsed(tag, "Key")?.zip(parsed(tag, "Value")?),
        expiration_days: parsed(expiration, "Days")?,
        expires_delete_markers: parsed(expiration, "ExpiredObjectDeleteMarker")?.unwrap_or(false),
        transitions: transitions.collect::<ApiResult<_>>()?,
        noncurrent_days: parsed(rule.child("NoncurrentVersionExpiration"), "NoncurrentDays")?,
        abort_upload_days: parsed(rule.child("AbortIncompleteMultipartUpload"), "DaysAfterInitiation")?,
    })
}

fn delete_lifecycle(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    cloud.bucket_configuration_mut(&call.bucket)?.lifecycle.clear();
    Ok(respond(204, ""))
}
