//! Lets object_store send any request again after its connection broke.
//!
//! A store may close a pooled connection at any time, as MinIO does after it refuses a write. By
//! itself object_store then repeats only reads and plain writes. All of ours can be repeated: a
//! write that meets its own first try is read back and compared.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

#[derive(Debug)]
pub(super) struct ResendingConnector;

impl HttpConnector for ResendingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Resending(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Resending(HttpClient);

#[async_trait]
impl HttpService for Resending {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.0.execute(request).await.map_err(|error| match error.kind() {
            HttpErrorKind::Interrupted | HttpErrorKind::Unknown => {
                HttpError::new(HttpErrorKind::Request, error)
            }
            _ => error,
        })
    }
}
