//! Listing and deleting the old versions in a bucket, for which object_store has no calls.

use std::time::Duration;

use bytes::Bytes;
use object_store::aws::AwsAuthorizer;
use object_store::azure::AzureAuthorizer;
use object_store::client::{HttpRequest, HttpRequestBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::AUTHORIZATION;
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::cloud::{Bucket, Cloud};
use crate::model::error::{Context, Error, Kind, Result};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
const TRIES: u32 = 5;

/// A version of a file that is not its current one.
pub struct OldVersion {
    pub path: String,
    pub(super) id: String,
}

/// One page of any of the three clouds' listings.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listing {
    #[serde(rename = "$value")]
    items: Vec<ListingItem>,
}

#[derive(Deserialize)]
enum ListingItem {
    Version(ListedVersion),
    Blobs(ListedBlobs),
    NextKeyMarker(String),
    NextVersionIdMarker(String),
    NextGenerationMarker(String),
    NextMarker(String),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct ListedBlobs {
    #[serde(default, rename = "Blob")]
    blobs: Vec<ListedVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedVersion {
    #[serde(alias = "Name")]
    key: String,
    #[serde(default, alias = "Generation")]
    version_id: Option<String>,
    /// Azure leaves it out for an old version.
    #[serde(default, alias = "IsCurrentVersion")]
    is_latest: Option<bool>,
}

type Query = Vec<(&'static str, String)>;

impl Bucket {
    /// Paths are from the bucket's root. Delete markers are left out.
    pub async fn old_versions(&self, prefix: &str) -> Result<Vec<OldVersion>> {
        let request: &[_] = match self.cloud {
            Cloud::S3 { .. } => &[("versions", "")],
            Cloud::Google(_) => &[("versions", "true")],
            Cloud::Azure { .. } => {
                &[("restype", "container"), ("comp", "list"), ("include", "versions")]
            }
        };
        let (mut versions, mut next) = (Vec::new(), Query::new());
        loop {
            let mut query: Query =
                request.iter().map(|(name, it)| (*name, it.to_string())).collect();
            query.push(("prefix", prefix.to_owned()));
            query.append(&mut next);
            let page = self.send(Method::GET, "", &query).await;
            let page = page.map_err(|error| error.during("cannot list them"))?;
            next = read_page(&page, matches!(self.cloud, Cloud::Azure { .. }), &mut versions)?;
            if next.iter().all(|marker| query.contains(marker)) {
                return Ok(versions);
            }
        }
    }

    pub async fn remove_version(&self, path: &str, id: &str) -> Result<()> {
        let name = match self.cloud {
            Cloud::S3 { .. } => "versionId",
            Cloud::Google(_) => "generation",
            Cloud::Azure { .. } => "versionid",
        };
        let path = format!("/{}", utf8_percent_encode(path, IN_PATH));
        let reply = self.send(Method::DELETE, &path, &[(name, id.to_owned())]).await;
        reply
            .map(drop)
            .map_err(|error| error.during("a lock or a missing permission is in the way"))
    }

    async fn send(&self, method: Method, path: &str, query: &[(&str, String)]) -> Result<Bytes> {
        let pair = |(name, value): &(&str, String)| {
            format!("{name}={}", utf8_percent_encode(value, IN_QUERY))
        };
        let url =
            format!("{}{path}?{}", self.endpoint, Vec::from_iter(query.iter().map(pair)).join("&"));
        let (activity, mut tries) = ("the request failed", 0);
        loop {
            let mut request = HttpRequest::new(HttpRequestBody::empty());
            *request.method_mut() = method.clone();
            *request.uri_mut() = url.parse().or_kind(Kind::Storage, activity)?;
            self.authorize(&mut request).await?;
            let reply = self.client.execute(request).await;
            let is_busy = |status: StatusCode| {
                status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED
                    || status == StatusCode::TOO_MANY_REQUESTS
            };
            tries += 1;
            if tries < TRIES && reply.as_ref().map_or(true, |reply| is_busy(reply.status())) {
                tokio::time::sleep(Duration::from_millis(200 << tries)).await;
                continue;
            }
            let reply = reply.or_kind(Kind::Storage, activity)?;
            let status = reply.status();
            let body = reply.into_body().bytes().await.or_kind(Kind::Storage, activity)?;
            if status.is_success() || status == StatusCode::NOT_FOUND && method == Method::DELETE {
                return Ok(body);
            }
            let body = String::from_utf8_lossy(&body);
            let code = body.split("<Code>").nth(1).and_then(|rest| rest.split('<').next());
            let code = code.map_or_else(String::new, |code| format!(" ({code:.60})"));
            return Err(Error::new(Kind::Storage, format!("the store answered {status}{code}")));
        }
    }

    async fn authorize(&self, request: &mut HttpRequest) -> Result<()> {
        let activity = "cannot get credentials";
        match &self.cloud {
            Cloud::S3 { store, region } => {
                let credential = store.credentials().get_credential().await;
                let credential = credential.or_kind(Kind::Storage, activity)?;
                let signed =
                    AwsAuthorizer::new(&credential, "s3", region).try_authorize(request, None);
                signed.or_kind(Kind::Storage, activity)
            }
            Cloud::Google(store) => {
                let credential = store.credentials().get_credential().await;
                let bearer =
                    format!("Bearer {}", credential.or_kind(Kind::Storage, activity)?.bearer);
                request
                    .headers_mut()
                    .insert(AUTHORIZATION, bearer.parse().or_kind(Kind::Storage, activity)?);
                Ok(())
            }
            Cloud::Azure { store, account } => {
                let credential = store.credentials().get_credential().await;
                let credential = credential.or_kind(Kind::Storage, activity)?;
                let signed = AzureAuthorizer::new(&credential, account).try_authorize(request);
                signed.or_kind(Kind::Storage, activity)
            }
        }
    }
}

/// Returns what asks for the next page, which is nothing after the last.
fn read_page(page: &[u8], is_azure: bool, versions: &mut Vec<OldVersion>) -> Result<Query> {
    let listing: Listing =
        quick_xml::de::from_reader(page).or_kind(Kind::Storage, "cannot read their list")?;
    let (mut listed, mut next) = (Vec::new(), Query::new());
    for item in listing.items {
        match item {
            ListingItem::Version(version) => listed.push(version),
            ListingItem::Blobs(blobs) => listed.extend(blobs.blobs),
            ListingItem::NextKeyMarker(marker) => next.push(("key-marker", marker)),
            ListingItem::NextVersionIdMarker(marker) => next.push(("version-id-marker", marker)),
            ListingItem::NextGenerationMarker(marker) => next.push(("generation-marker", marker)),
            ListingItem::NextMarker(marker) => next.push(("marker", marker)),
            ListingItem::Other => {}
        }
    }
    let old = listed.into_iter().filter(|it| !it.is_latest.unwrap_or(!is_azure));
    versions.extend(old.filter_map(|it| Some(OldVersion { path: it.key, id: it.version_id? })));
    next.retain(|(_, marker)| !marker.is_empty());
    Ok(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(page: &str, is_azure: bool) -> (Vec<(String, String)>, Query) {
        let mut versions = Vec::new();
        let next = read_page(page.as_bytes(), is_azure, &mut versions).unwrap();
        (versions.into_iter().map(|it| (it.path, it.id)).collect(), next)
    }

    #[test]
    fn only_old_versions_are_taken_from_a_page() {
        let s3 = "<ListVersionsResult xmlns='x'><Name>b</Name><KeyMarker/>
            <NextKeyMarker>c</NextKeyMarker><NextVersionIdMarker>3</NextVersionIdMarker>
            <Version><Key>a&amp;b</Key><VersionId>1</VersionId><IsLatest>false</IsLatest></Version>
            <DeleteMarker><Key>b</Key><VersionId>2</VersionId><IsLatest>false</IsLatest></DeleteMarker>
            <Version><Key>c</Key><VersionId>3</VersionId><IsLatest>true</IsLatest>
            <Owner><ID>o</ID></Owner></Version></ListVersionsResult>";
        let next = vec![("key-marker", "c".to_owned()), ("version-id-marker", "3".to_owned())];
        assert_eq!(read(s3, false), (vec![("a&b".into(), "1".into())], next));

        let azure = "<EnumerationResults ContainerName='c'><Prefix>p</Prefix><Blobs>
            <Blob><Name>a</Name><VersionId>1</VersionId><Properties><Etag>e</Etag></Properties></Blob>
            <Blob><Name>a</Name><VersionId>2</VersionId><IsCurrentVersion>true</IsCurrentVersion></Blob>
            <Blob><Name>unversioned</Name></Blob></Blobs><NextMarker /></EnumerationResults>";
        assert_eq!(read(azure, true), (vec![("a".into(), "1".into())], vec![]));
    }
}
