//! A bucket or a server with its settings: how to reach it, and how to tell of its errors.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, io, iter};

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use tensorwire_blocking_driver::{Brief, Error, Result};

use super::patience::Connector;
use crate::remote::StorageOptions;
use crate::store::error;

/// A setting whose name has one of these is never shown.
const SECRET_WORDS: [&str; 5] = ["key", "secret", "token", "sas", "credential"];
const NO_KEYS: &str = "; no keys are set, so this machine's role was tried: set AWS_ACCESS_KEY_ID and \
    AWS_SECRET_ACCESS_KEY (~/.aws is not read), or for a public bucket AWS_SKIP_SIGNATURE=true";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Provider {
    S3,
    Google,
    Azure,
    Web,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Service {
    pub(super) provider: Provider,
    /// A bucket's name, or a server's URL without its path.
    root: String,
    /// With lower-case names.
    variables: BTreeMap<String, String>,
    given: BTreeMap<String, String>,
}

impl Service {
    pub(super) fn new(provider: Provider, root: String) -> Self {
        let prefixes: &[&str] = match provider {
            Provider::S3 => &["AWS_"],
            Provider::Google => &["GOOGLE_", "SERVICE_ACCOUNT"],
            Provider::Azure => &["AZURE_", "IDENTITY_ENDPOINT"],
            Provider::Web => &[],
        };
        let variables = env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str().filter(|name| prefixes.iter().any(|p| name.starts_with(p)))?;
            Some((name.to_ascii_lowercase(), value.into_string().ok().filter(|v| !v.is_empty())?))
        });
        Self { provider, root, variables: variables.collect(), given: StorageOptions::current().0 }
    }

    pub(super) fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        // It fails only if the program has chosen another, which then serves.
        #[allow(deprecated, reason = "the provider that succeeds it builds a large C library")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let is_plain = |url: &str| url.get(..7).is_some_and(|s| s.eq_ignore_ascii_case("http://"));
        let mut endpoints = self.settings().filter(|(name, _)| name.contains("endpoint"));
        let client = ClientOptions::new()
            .with_allow_http(is_plain(&self.root) || endpoints.any(|(_, url)| is_plain(url)))
            .with_timeout_disabled();
        // Each pause is drawn up to `base` times the last, so with the usual 2 they hardly grow.
        let backoff =
            BackoffConfig { base: 4.0, max_backoff: Duration::from_secs(2), ..Default::default() };
        let retry = RetryConfig { backoff, ..RetryConfig::default() };

        // The builders have the same methods, and no trait.
        macro_rules! build {
            ($builder:expr) => {{
                let mut builder = $builder
                    .with_client_options(client)
                    .with_http_connector(Connector)
                    .with_retry(retry);
                for (name, value) in self.settings() {
                    builder = match name.parse() {
                        Ok(key) => builder.with_config(key, value),
                        Err(_) if !self.given.contains_key(name) => builder,
                        Err(_) => {
                            return Err(error!(
                                Misuse,
                                "'{}' is no storage option here",
                                Brief(name)
                            ));
                        }
                    };
                }
                let built = builder.build();
                Arc::new(
                    built.map_err(|cause| error!(Misuse, "bad settings: {}", self.tell(&cause)))?,
                )
            }};
        }
        Ok(match self.provider {
            Provider::S3 => build!(AmazonS3Builder::new().with_bucket_name(&self.root)),
            Provider::Google => {
                build!(GoogleCloudStorageBuilder::new().with_bucket_name(&self.root))
            }
            Provider::Azure => build!(MicrosoftAzureBuilder::new().with_container_name(&self.root)),
            Provider::Web => build!(HttpBuilder::new().with_url(&self.root)),
        })
    }

    /// The cause is not kept, since its text may hold a signed URL or a token.
    pub(super) fn error(&self, cause: &object_store::Error) -> Error {
        use io::ErrorKind::{NotFound, Other, PermissionDenied};
        use object_store::Error as Cause;

        let (kind, what) = match cause {
            Cause::Precondition { .. } | Cause::AlreadyExists { .. } => return replaced(),
            Cause::NotSupported { .. } if self.provider == Provider::Web => {
                return error!(
                    Unsupported,
                    "the server does not serve ranges; download the file first"
                );
            }
            Cause::NotFound { .. } => (NotFound, "not found"),
            Cause::PermissionDenied { .. } | Cause::Unauthenticated { .. } => {
                (PermissionDenied, "access was refused; check the keys and their rights")
            }
            _ => (Other, "the request failed"),
        };
        let hint = if kind != NotFound && self.lacks_keys() { NO_KEYS } else { "" };
        io::Error::new(kind, format!("{what}: {}{hint}", self.tell(cause))).into()
    }

    /// Whether S3's client falls back on the machine's role, which most machines do not have.
    fn lacks_keys(&self) -> bool {
        let ways = ["access_key", "web_identity", "container_credentials", "skip_signature"];
        self.provider == Provider::S3
            && !self.settings().any(|(name, _)| ways.iter().any(|way| name.contains(way)))
    }

    /// The variables, and then what was given. Keys that were given take no token of others'.
    fn settings(&self) -> impl Iterator<Item = (&String, &String)> {
        let gives = |word| self.given.keys().any(|name: &String| name.contains(word));
        let (has_keys, has_endpoint) = (gives("secret"), gives("endpoint"));
        let applies = move |(name, _): &(&String, _)| {
            !(has_keys && name.ends_with("_token") || has_endpoint && name.ends_with("_url_s3"))
        };
        self.variables.iter().filter(applies).chain(&self.given)
    }

    /// The text of an error, without what is secret.
    fn tell(&self, cause: &object_store::Error) -> String {
        let mut text = redacted(&cause.to_string());
        let deepest = iter::successors(cause.source(), |&cause| cause.source()).last();
        if let Some(deepest) = deepest.map(|deepest| redacted(&deepest.to_string()))
            && !text.contains(&deepest)
        {
            text = format!("{text}: {deepest}");
        }
        let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.contains(word));
        let settings = self.settings().filter(|(name, _)| is_secret(name));
        let query = self.root.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
        let secrets = settings.map(|(_, value)| value.as_str()).chain(query);
        secrets
            .filter(|secret| secret.len() >= 6)
            .fold(text, |text, secret| text.replace(secret, "***"))
    }
}

pub(super) fn replaced() -> Error {
    error!(Replaced, "the object was replaced or deleted while it was read")
}

/// `text` on one line, with no URL's user or query, and of a reply's body only its code and message.
fn redacted(text: &str) -> String {
    let (text, body) = text.split_at(text.find('<').unwrap_or(text.len()));
    let element = |name: &str| {
        let (_, rest) = body.split_once(&format!("<{name}>"))?;
        rest.split('<').next()
    };
    let without_user = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => {
            let host =
                rest.split('/').next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
            format!("{scheme}://{}", &rest[host..])
        }
        None => word.to_owned(),
    };
    let words = [text].into_iter().chain(["Code", "Message"].into_iter().filter_map(element));
    let words = words.flat_map(str::split_whitespace).take(120);
    let words = words.map(|word| without_user(word.split('?').next().unwrap_or_default()));
    words.collect::<Vec<_>>().join(" ").replace(char::is_control, "")
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.provider.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reply_is_told_without_its_secrets() {
        let text = "GET https://me:pw@host/a?sig=1&b=2 in 1s - 403:\n<?xml?><Error><Code>No</Code>\
                    <Message>Not so.</Message><CanonicalRequest>token</CanonicalRequest></Error>";
        assert_eq!(super::redacted(text), "GET https://host/a in 1s - 403: No Not so.");
    }
}
