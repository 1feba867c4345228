//! A bucket that one test has to itself: on MinIO, on Azurite, or on the stand-in for Google's store.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzureBuilder,
};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};

use super::server::{read_port, servers_folder};
use super::{admin_password, block_on, google, project_file, tool, unique_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

/// Turns each `fn f(cloud: Cloud)` into the tests `f::s3`, `f::gcs` and `f::azure`.
macro_rules! each_cloud {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use $crate::support::Cloud;
            #[test]
            fn s3() { super::$test(Cloud::S3) }
            #[test]
            fn gcs() { super::$test(Cloud::Gcs) }
            #[test]
            fn azure() { super::$test(Cloud::Azure) }
        })+
    };
}
pub(crate) use each_cloud;

static AZURITE: LazyLock<u16> = LazyLock::new(|| {
    let folder = servers_folder().join("azurite");
    if !folder.join("pid").exists() {
        tool(Command::new(project_file("tests/servers")).arg("create").arg(&folder).arg("azurite"));
    }
    read_port(&folder.join("port"))
});

#[derive(Clone)]
pub struct Bucket {
    pub cloud: Cloud,
    pub name: String,
    pub port: u16,
}

impl Bucket {
    pub fn create(cloud: Cloud) -> Self {
        let port = match cloud {
            Cloud::S3 => read_port(&servers_folder().join("minio/port")),
            Cloud::Gcs => *google::PORT,
            Cloud::Azure => *AZURITE,
        };
        Self::create_on(cloud, port)
    }

    pub fn create_on(cloud: Cloud, port: u16) -> Self {
        let bucket = Self { cloud, name: unique_name(), port };
        match cloud {
            Cloud::S3 => drop(bucket.request("PUT", "", "")),
            Cloud::Gcs => {}
            Cloud::Azure => bucket.create_container(),
        }
        bucket
    }

    fn create_container(&self) {
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        let url = format!("http://127.0.0.1:{}/admin/{}?restype=container", self.port, self.name);
        (*request.method_mut(), *request.uri_mut()) = (reqwest::Method::PUT, url.parse().unwrap());
        let key = AzureAccessKey::try_new(&BASE64_STANDARD.encode(admin_password())).unwrap();
        AzureAuthorizer::new(&AzureCredential::AccessKey(key), "admin")
            .try_authorize(&mut request)
            .unwrap();
        let client =
            ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true));
        assert_eq!(block_on(client.unwrap().execute(request)).unwrap().status(), 201);
    }

    /// The value for `archive` in a policy file.
    pub fn location(&self) -> String {
        let scheme = ["s3", "gs", "az"][self.cloud as usize];
        format!("{scheme}://{}/archive", self.name)
    }

    /// The variable that sends this cloud's requests to a port on loopback.
    pub fn endpoint(&self, port: u16) -> (&'static str, String) {
        endpoint(self.cloud, port)
    }

    /// Sends a signed request to S3. `path` comes after the bucket's name: `/archive/key`, or
    /// `?versioning=`.
    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        self.request_with(method, path, body, &[])
    }

    /// The same with more arguments for curl.
    pub fn request_with(&self, method: &str, path: &str, body: &str, more: &[&str]) -> String {
        tool(
            Command::new("curl")
                .args(["-sS", "--fail-with-body", "-X", method, "--data-raw", body])
                .args(["--aws-sigv4", "aws:amz:us-east-1:s3"])
                .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
                .args(["--user", &format!("admin:{}", admin_password())])
                .args(more)
                .arg(format!("http://127.0.0.1:{}/{}{path}", self.port, self.name)),
        )
    }

    pub fn put(&self, path: &str, content: &'static str) {
        block_on(self.store().put(&path.into(), content.into())).unwrap();
    }

    pub fn delete(&self, path: &str) {
        block_on(self.store().delete(&path.into())).unwrap();
    }

    /// Copies every object into the folder.
    pub(super) fn download(&self, folder: &Path) {
        let store = self.store();
        block_on(async {
            for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
                let bytes = store.get(&object.location).await.unwrap().bytes().await.unwrap();
                let file = folder.join(object.location.as_ref());
                std::fs::create_dir_all(file.parent().unwrap()).unwrap();
                std::fs::write(file, bytes).unwrap();
            }
        });
    }

    fn store(&self) -> Box<dyn ObjectStore> {
        macro_rules! build {
            ($builder:expr) => {{
                let settings = variables(self.cloud, self.port).into_iter();
                let builder = settings.fold($builder, |builder, (name, value)| {
                    builder.with_config(name.to_lowercase().parse().unwrap(), value)
                });
                let plain = ClientOptions::new().with_allow_http(true);
                Box::new(builder.with_client_options(plain).build().unwrap())
            }};
        }
        match self.cloud {
            Cloud::S3 => build!(AmazonS3Builder::new().with_bucket_name(&self.name)),
            Cloud::Gcs => build!(GoogleCloudStorageBuilder::new().with_bucket_name(&self.name)),
            Cloud::Azure => build!(MicrosoftAzureBuilder::new().with_container_name(&self.name)),
        }
    }
}

fn endpoint(cloud: Cloud, port: u16) -> (&'static str, String) {
    match cloud {
        Cloud::S3 => ("AWS_ENDPOINT", format!("http://127.0.0.1:{port}")),
        Cloud::Gcs => ("GOOGLE_BASE_URL", format!("http://127.0.0.1:{port}")),
        Cloud::Azure => ("AZURE_STORAGE_ENDPOINT", format!("http://127.0.0.1:{port}/admin")),
    }
}

fn variables(cloud: Cloud, port: u16) -> Vec<(&'static str, String)> {
    let mut variables = match cloud {
        Cloud::S3 => vec![
            ("AWS_ACCESS_KEY_ID", "admin".to_owned()),
            ("AWS_SECRET_ACCESS_KEY", admin_password()),
            ("AWS_REGION", "us-east-1".to_owned()),
        ],
        Cloud::Gcs => vec![("GOOGLE_BEARER_TOKEN", admin_password())],
        Cloud::Azure => vec![
            ("AZURE_STORAGE_ACCOUNT_NAME", "admin".to_owned()),
            ("AZURE_STORAGE_ACCOUNT_KEY", BASE64_STANDARD.encode(admin_password())),
        ],
    };
    variables.push(endpoint(cloud, port));
    variables
}

/// Every process gets credentials and a loopback endpoint for each cloud. Without them, a client
/// would contact the cloud's metadata address, which no test may do.
pub(super) fn cloud_variables() -> Vec<(&'static str, String)> {
    // Where a server is not running, the stand-in turns the request away.
    let port = |server: &str| {
        let file = std::fs::read_to_string(servers_folder().join(server).join("port"));
        file.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(*google::PORT)
    };
    let ports =
        [(Cloud::S3, port("minio")), (Cloud::Gcs, *google::PORT), (Cloud::Azure, port("azurite"))];
    ports.into_iter().flat_map(|(cloud, port)| variables(cloud, port)).collect()
}
