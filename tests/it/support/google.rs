//! A stand-in for the XML API of Google Cloud Storage, with every bucket versioned.
//!
//! It follows the API's documentation as far as Ebbtide uses it, and proves nothing beyond that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};

use super::admin_password;
use super::http::{Reply, Request, serve};

/// Short pages make a client follow the markers.
const VERSIONS_IN_A_PAGE: usize = 3;

pub static PORT: LazyLock<u16> = LazyLock::new(|| {
    let objects = Mutex::new(Objects::default());
    serve(move |request| objects.lock().unwrap().answer(request))
});

#[derive(Default)]
struct Objects {
    /// By `/bucket/name` and generation.
    versions: BTreeMap<(String, u64), Vec<u8>>,
    live: BTreeMap<String, u64>,
    /// By upload and number.
    parts: BTreeMap<(String, u32), Vec<u8>>,
    counter: u64,
}

impl Objects {
    fn answer(&mut self, request: &Request) -> Reply {
        if request.header("authorization") != Some(&format!("Bearer {}", admin_password())) {
            return Reply::error(401, "AuthenticationRequired", "");
        }
        self.counter += 1;
        let (path, missing) = (request.path(), Reply::error(404, "NoSuchKey", ""));
        match (&*request.method, request.query("uploadId")) {
            ("GET", _) if request.query("versions").is_some() => self.list_versions(request),
            ("GET", _) if request.query("list-type").is_some() => self.list(request),
            ("GET" | "HEAD", _) => self.read(request).unwrap_or(missing),
            ("POST", None) => xml("Result", format!("<UploadId>{}</UploadId>", self.counter)),
            ("PUT", Some(upload)) => {
                let number = request.query("partNumber").unwrap().parse().unwrap();
                self.parts.insert((upload, number), request.body.clone());
                Reply::new(200, &[("etag", "\"part\"".into())], "")
            }
            ("POST", Some(upload)) if !self.parts.contains_key(&(upload.clone(), 1)) => {
                Reply::error(404, "NoSuchUpload", "")
            }
            ("POST", Some(upload)) => {
                let parts = self.parts.extract_if(.., |(own, _), _| *own == upload);
                let whole = parts.flat_map(|(_, bytes)| bytes).collect();
                self.write(path, whole);
                xml("Result", format!("<ETag>\"{}\"</ETag>", self.counter))
            }
            ("PUT", None) => match request.header("x-goog-if-generation-match") {
                Some("0") if self.live.contains_key(&path) => {
                    Reply::error(412, "PreconditionFailed", "")
                }
                _ => self.write(path, request.body.clone()),
            },
            ("DELETE", Some(_)) => Reply::new(204, &[], ""),
            ("DELETE", None) => {
                let generation = request.query("generation").map(|it| it.parse().unwrap());
                let is_live = generation.is_none() || generation.as_ref() == self.live.get(&path);
                let was_live = is_live && self.live.remove(&path).is_some();
                let was_kept = generation.and_then(|it| self.versions.remove(&(path, it)));
                if was_live || was_kept.is_some() { Reply::new(204, &[], "") } else { missing }
            }
            _ => Reply::error(501, "NotImplemented", ""),
        }
    }

    fn write(&mut self, path: String, bytes: Vec<u8>) -> Reply {
        self.versions.insert((path.clone(), self.counter), bytes);
        self.live.insert(path, self.counter);
        Reply::new(200, &headers(self.counter), "")
    }

    fn read(&self, request: &Request) -> Option<Reply> {
        let generation = *self.live.get(&request.path())?;
        let (bytes, mut headers) =
            (&self.versions[&(request.path(), generation)], headers(generation));
        let Some(range) = request.header("range") else {
            return Some(Reply::new(200, &headers, bytes));
        };
        let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        headers.push(("content-range", format!("bytes {first}-{last}/{}", bytes.len())));
        Some(Reply::new(206, &headers, bytes.get(first..=last)?))
    }

    fn list(&self, request: &Request) -> Reply {
        let query = |name| request.query(name).unwrap_or_default();
        let (bucket, prefix, after) = (request.path() + "/", query("prefix"), query("start-after"));
        let (mut files, mut folders) = (String::new(), BTreeSet::new());
        for (path, generation) in &self.live {
            let name =
                path.strip_prefix(&bucket).filter(|it| it.starts_with(&prefix) && **it > *after);
            let Some(name) = name else { continue };
            match name[prefix.len()..].split_once('/').filter(|_| query("delimiter") == "/") {
                Some((folder, _)) => {
                    folders.insert(format!(
                        "<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
                    ));
                }
                None => {
                    let size = self.versions[&(path.clone(), *generation)].len();
                    files += &format!(
                        "<Contents><Key>{name}</Key><Size>{size}</Size>\
                         <LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
                    );
                }
            }
        }
        xml("ListBucketResult", files + &String::from_iter(folders))
    }

    fn list_versions(&self, request: &Request) -> Reply {
        let query = |name| request.query(name).unwrap_or_default();
        let bucket = request.path() + "/";
        let after =
            (bucket.clone() + &query("marker"), query("generation-marker").parse().unwrap_or(0));
        let prefix = bucket.clone() + &query("prefix");
        let found = self.versions.keys().filter(|it| it.0.starts_with(&prefix) && **it > after);
        let mut page = String::new();
        for (number, (path, generation)) in (1..=VERSIONS_IN_A_PAGE).zip(found) {
            let (name, is_live) = (&path[bucket.len()..], self.live.get(path) == Some(generation));
            page += &format!(
                "<Version><Key>{name}</Key><Generation>{generation}</Generation>\
                 <IsLatest>{is_live}</IsLatest></Version>"
            );
            if number == VERSIONS_IN_A_PAGE {
                page += &format!(
                    "<NextMarker>{name}</NextMarker><NextGenerationMarker>{generation}</NextGenerationMarker>"
                );
            }
        }
        xml("ListBucketResult", page)
    }
}

fn headers(generation: u64) -> Vec<(&'static str, String)> {
    vec![
        ("etag", format!("\"{generation}\"")),
        ("x-goog-generation", generation.to_string()),
        ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT".into()),
    ]
}

fn xml(root: &str, content: String) -> Reply {
    Reply::new(200, &[], format!("<{root}>{content}</{root}>"))
}
