//! A bucket that one test has to itself, on the shared MinIO.

use std::path::Path;
use std::process::Command;

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, ObjectStoreExt};

use super::server::{read_port, servers_folder};
use super::{admin_password, block_on, tool, unique_name};

#[derive(Clone)]
pub struct Bucket {
    pub name: String,
    pub port: u16,
}

impl Bucket {
    pub fn create() -> Self {
        let bucket =
            Self { name: unique_name(), port: read_port(&servers_folder().join("minio/port")) };
        bucket.request("PUT", "", "");
        bucket
    }

    /// The value for `archive` in a policy file.
    pub fn location(&self) -> String {
        format!("s3://{}/archive", self.name)
    }

    /// Sends a signed request. `path` comes after the bucket's name: `/archive/key`, or `?versioning=`.
    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        tool(
            Command::new("curl")
                .args(["-sS", "--fail-with-body", "-X", method, "--data-raw", body])
                .args(["--aws-sigv4", "aws:amz:us-east-1:s3"])
                .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
                .args(["--user", &format!("admin:{}", admin_password())])
                .arg(format!("http://127.0.0.1:{}/{}{path}", self.port, self.name)),
        )
    }

    /// Copies every object into the folder.
    pub(super) fn download(&self, folder: &Path) {
        let configure = |builder: AmazonS3Builder, (name, value): (&str, String)| {
            builder.with_config(name.to_lowercase().parse().unwrap(), value)
        };
        let builder = AmazonS3Builder::new().with_bucket_name(&self.name);
        let store = aws_variables().into_iter().fold(builder, configure).build().unwrap();
        block_on(async {
            for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
                let bytes = store.get(&object.location).await.unwrap().bytes().await.unwrap();
                let file = folder.join(object.location.as_ref());
                std::fs::create_dir_all(file.parent().unwrap()).unwrap();
                std::fs::write(file, bytes).unwrap();
            }
        });
    }
}

/// Every process gets these. Without credentials, an S3 client would contact the cloud metadata
/// address, which no test may do.
pub(super) fn aws_variables() -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("AWS_ACCESS_KEY_ID", "admin".to_owned()),
        ("AWS_SECRET_ACCESS_KEY", admin_password()),
        ("AWS_REGION", "us-east-1".to_owned()),
        ("AWS_ALLOW_HTTP", "true".to_owned()),
    ];
    let port = servers_folder().join("minio/port");
    if port.exists() {
        variables.push(("AWS_ENDPOINT", format!("http://127.0.0.1:{}", read_port(&port))));
    }
    variables
}
