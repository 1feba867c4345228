//! What a bucket's errors mean for an operator.

use super::cloud::{Cloud, with_causes};
use crate::model::error::{Error, Kind};

#[derive(Debug)]
struct ColdFile;

impl std::fmt::Display for ColdFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the file is in cold storage")
    }
}

impl std::error::Error for ColdFile {}

/// Whether a file is there, and cannot be read until it is thawed.
pub fn is_cold(error: &Error) -> bool {
    error.source.as_ref().is_some_and(|source| source.is::<ColdFile>())
}

/// object_store keeps a reply's error code only in its message.
pub fn explain(cloud: &Cloud, verb: &str, place: &str, cause: object_store::Error) -> Error {
    let reply = with_causes(&cause);
    let has_code = |code: &str| reply.contains(&format!("<Code>{code}</Code>"));
    if has_code("InvalidObjectState") || has_code("BlobArchived") {
        return Error::new(Kind::Storage, format!("{place} is in cold storage"))
            .advise("Thaw it, and try again. `ebbtide verify` lists every such file.")
            .caused_by(ColdFile);
    }
    let has_wrong_key =
        ["InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "AuthenticationFailed"];
    let advice = match cause {
        _ if has_code("AuthorizationHeaderMalformed") || reply.contains("redirect without") => {
            Some("Set AWS_REGION to the bucket's region.".to_owned())
        }
        _ if has_wrong_key.into_iter().any(has_code) => Some("Check the credentials.".to_owned()),
        _ if reply.contains("kms:") => {
            Some("Allow kms:GenerateDataKey and kms:Decrypt on the bucket's KMS key.".to_owned())
        }
        _ if verb == "write" && reply.to_lowercase().contains("x-amz-checksum") => Some(
            "Object Lock needs checksums. For a store that has none, set \
             AWS_REQUEST_CHECKSUM_CALCULATION=when_required."
                .to_owned(),
        ),
        _ if reply.contains("403 Forbidden") => {
            Some(format!("The account needs {}.", permission(cloud, verb)))
        }
        _ => None,
    };
    let message = format!("cannot {verb} {place}: {reply}");
    Error { advice, ..Error::new(Kind::Storage, message).caused_by(cause) }
}

fn permission(cloud: &Cloud, verb: &str) -> &'static str {
    match (cloud, verb) {
        // Without the second, S3 denies a read of a missing file too.
        (Cloud::S3 { .. }, "read") => "s3:GetObject, and s3:ListBucket on the bucket",
        (Cloud::S3 { .. }, "list") => "s3:ListBucket on the bucket",
        (Cloud::S3 { .. }, "remove") => "s3:DeleteObject",
        (Cloud::S3 { .. }, _) => "s3:PutObject and s3:AbortMultipartUpload",
        (Cloud::Google(_), _) => "the role Storage Object User on the bucket",
        (Cloud::Azure { .. }, _) => "the role Storage Blob Data Contributor on the container",
    }
}
