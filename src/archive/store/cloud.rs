//! A bucket on S3, Google Cloud Storage or Azure, set up from the usual variables.

use std::sync::Arc;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, Checksum};
use object_store::azure::{AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::HttpClient;
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore};

use super::resend::{ResendingConnector, retries};
use crate::model::error::{Error, Result};

pub struct Bucket {
    pub cloud: Cloud,
    pub name: String,
    /// Its own URL, and a client, for the requests that object_store does not make.
    pub endpoint: String,
    pub client: HttpClient,
}

pub enum Cloud {
    S3 { store: Arc<AmazonS3>, region: String },
    Google(Arc<GoogleCloudStorage>),
    Azure { store: Arc<MicrosoftAzure>, account: String },
}

impl Bucket {
    pub fn open(scheme: &str, name: &str) -> Result<Self> {
        let connector = ResendingConnector::default();
        let (cloud, endpoint) = match scheme {
            "gs" => google(name, connector.clone())?,
            "az" => azure(name, connector.clone())?,
            _ => s3(name, connector.clone())?,
        };
        let client = connector.last_client().ok_or_else(|| Error::failed("no HTTP client"))?;
        Ok(Self { cloud, name: name.to_owned(), endpoint, client })
    }

    pub fn objects(&self) -> Arc<dyn ObjectStore> {
        match &self.cloud {
            Cloud::S3 { store, .. } => store.clone(),
            Cloud::Google(store) => store.clone(),
            Cloud::Azure { store, .. } => store.clone(),
        }
    }

    /// As Hadoop and Spark spell it.
    pub fn hadoop_origin(&self) -> String {
        let name = &self.name;
        match &self.cloud {
            Cloud::S3 { .. } => format!("s3a://{name}/"),
            Cloud::Google(_) => format!("gs://{name}/"),
            Cloud::Azure { account, .. } => {
                format!("abfss://{name}@{account}.dfs.core.windows.net/")
            }
        }
    }
}

fn s3(bucket: &str, connector: ResendingConnector) -> Result<(Cloud, String)> {
    use AmazonS3ConfigKey as Key;
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_http_connector(connector)
        // Not every compatible store has the bulk request.
        .with_disable_bulk_delete(true);
    let sources = [
        Key::AccessKeyId,
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerCredentialsFullUri,
    ];
    let has_credentials = sources.iter().any(|key| builder.get_config_value(key).is_some());
    if !has_credentials && variable("AWS_PROFILE").is_some() {
        return Err(Error::refused("AWS_PROFILE is set, and Ebbtide does not read profiles")
            .advise(
                "Run eval \"$(aws configure export-credentials --format env)\" first, or unset \
             AWS_PROFILE to use the instance's role.",
            ));
    }
    // With Object Lock, S3 rejects a write that has no checksum.
    let is_optional = variable("AWS_REQUEST_CHECKSUM_CALCULATION")
        .is_some_and(|when| when.eq_ignore_ascii_case("when_required"));
    if !is_optional && builder.get_config_value(&Key::Checksum).is_none() {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    let setting = |key| builder.get_config_value(&key);
    let region = setting(Key::Region).unwrap_or_else(|| "us-east-1".to_owned());
    let is_in_host = is_on(setting(Key::VirtualHostedStyleRequest));
    let endpoint = match (setting(Key::S3Endpoint).or(setting(Key::Endpoint)), is_in_host) {
        (Some(endpoint), true) => endpoint,
        (Some(endpoint), false) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        (None, true) => format!("https://{bucket}.s3.{region}.amazonaws.com"),
        (None, false) => format!("https://s3.{region}.amazonaws.com/{bucket}"),
    };
    if is_plain(&endpoint) {
        builder = builder.with_allow_http(true);
    }
    Ok((Cloud::S3 { store: Arc::new(builder.build().map_err(unusable)?), region }, endpoint))
}

fn google(bucket: &str, connector: ResendingConnector) -> Result<(Cloud, String)> {
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_http_connector(connector);
    let base = builder.get_config_value(&GoogleConfigKey::BaseUrl);
    let base = base.as_deref().unwrap_or("https://storage.googleapis.com").trim_end_matches('/');
    builder = builder.with_config(GoogleConfigKey::BaseUrl, base);
    if is_plain(base) {
        builder = builder.with_config(GoogleConfigKey::Client(ClientConfigKey::AllowHttp), "true");
    }
    Ok((Cloud::Google(Arc::new(builder.build().map_err(unusable)?)), format!("{base}/{bucket}")))
}

fn azure(container: &str, connector: ResendingConnector) -> Result<(Cloud, String)> {
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_container_name(container)
        .with_retry(retries())
        .with_http_connector(connector);
    // The names that Azure's own command line reads.
    for (key, name) in [
        (AzureConfigKey::AccountName, "AZURE_STORAGE_ACCOUNT"),
        (AzureConfigKey::AccessKey, "AZURE_STORAGE_KEY"),
    ] {
        if let (None, Some(value)) = (builder.get_config_value(&key), variable(name)) {
            builder = builder.with_config(key, value);
        }
    }
    let setting = |key| builder.get_config_value(&key);
    let (account, service) = match setting(AzureConfigKey::AccountName) {
        account if is_on(setting(AzureConfigKey::UseEmulator)) => {
            let account = account.unwrap_or_else(|| "devstoreaccount1".to_owned());
            let base = variable("AZURITE_BLOB_STORAGE_URL");
            let base = base.as_deref().unwrap_or("http://127.0.0.1:10000").trim_end_matches('/');
            (account.clone(), format!("{base}/{account}"))
        }
        Some(account) => {
            let usual = format!("https://{account}.blob.core.windows.net");
            (account, setting(AzureConfigKey::Endpoint).unwrap_or(usual))
        }
        None => {
            return Err(Error::refused("AZURE_STORAGE_ACCOUNT_NAME is not set").advise(
                "Set it to the storage account. A connection string is not read: give its key \
                 as AZURE_STORAGE_ACCOUNT_KEY.",
            ));
        }
    };
    if is_plain(&service) {
        builder = builder.with_allow_http(true);
    }
    let store = Arc::new(builder.build().map_err(unusable)?);
    Ok((Cloud::Azure { store, account }, format!("{}/{container}", service.trim_end_matches('/'))))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(setting: Option<String>) -> bool {
    setting.is_some_and(|it| ["1", "true", "on", "yes", "y"].contains(&&*it.to_lowercase()))
}

fn is_plain(endpoint: &str) -> bool {
    endpoint.to_lowercase().starts_with("http://")
}

/// An HTTP client's own message, such as "builder error", seldom names the cause.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |&error| error.source());
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

fn unusable(cause: object_store::Error) -> Error {
    let error = Error::refused(with_causes(&cause));
    match error.message.contains("CA certificates") {
        true => error.advise("Install the package ca-certificates, or set SSL_CERT_FILE."),
        false => error,
    }
}
