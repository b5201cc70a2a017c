//! Somebody else's bucket, which an import only reads.

use std::sync::Arc;

use aws_config::{Region, SdkConfig};
use berth_core::model::Fault;

use super::Bucket;
use super::objects::Objects;
use crate::aws::fault::During;

impl Bucket {
    /// The whole bucket, in whichever region it is.
    pub(crate) async fn foreign(sdk: &SdkConfig, name: &str) -> Self {
        // S3 names the region even when it redirects or refuses. Any other failure shows at the next call.
        let region = match Objects::new(sdk, name, "").client.head_bucket().bucket(name).send().await {
            Ok(answer) => answer.bucket_region,
            Err(error) => error.raw_response().and_then(|it| it.headers().get("x-amz-bucket-region")).map(Into::into),
        };
        let region = region.map(Region::new).or(sdk.region().cloned());
        Self { objects: Objects::new(&sdk.to_builder().region(region).build(), name, ""), reports: Arc::default() }
    }

    /// `None` if there is no such object, or no such bucket.
    pub(crate) async fn size_of(&self, key: &str) -> Result<Option<u64>, Fault> {
        let objects = &self.objects;
        match objects.client.head_object().bucket(&*objects.bucket).key(objects.full(key)).send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_not_found()) => Ok(None),
            answer => {
                let answer = answer.during("s3:GetObject").map_err(|failure| objects.fault(key, failure))?;
                Ok(Some(answer.content_length.unwrap_or_default().unsigned_abs()))
            }
        }
    }
}
