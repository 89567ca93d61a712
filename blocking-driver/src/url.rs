//! Tells URLs from paths, so that what is meant for a bucket never lands on the local disk.

use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// Schemes that no one means as a folder, even where an accident has made one of that name.
const WELL_KNOWN: [&str; 12] =
    ["abfs", "abfss", "az", "file", "gcs", "gs", "hdfs", "hf", "http", "https", "s3", "s3a"];

/// Fails with [`Unsupported`](ErrorKind::Unsupported) if `path` is a URL.
///
/// That is any `scheme://`, and `scheme:/`, to which path libraries shorten it, unless a folder has
/// that name. Check a path as the user gave it, before making it absolute.
pub fn refuse_url(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    if !is_url(&path.to_string_lossy()) {
        return Ok(());
    }
    // The rest of a URL may hold a password or a token.
    let start = path.iter().next().unwrap_or_default().display();
    let message = format!(
        "cannot use a URL ({start}//...): only local paths are supported, and one that looks like \
         a URL must start with \"./\""
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

fn is_url(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once(":/") else { return false };
    // Colons chain schemes, as in `simplecache::s3://`.
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|next| next.is_ascii_alphanumeric() || "+-._:".contains(next));
    let is_drive = cfg!(windows) && scheme.len() == 1;
    is_scheme
        && !is_drive
        && (rest.starts_with('/')
            || WELL_KNOWN.iter().any(|known| known.eq_ignore_ascii_case(scheme))
            || !Path::new(&text[..=scheme.len()]).is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_refused_without_showing_their_credentials() {
        for url in ["s3://key@b", "S3:/key", "file:///key", "no+such:/key", "cache::gs://key"] {
            let error = refuse_url(url).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{url}");
            assert!(!error.message().contains("key"), "{error}");
        }
    }

    #[test]
    fn paths_with_colons_pass() {
        for path in ["", "a:b", "12:30:/a", "./s3://b", "/s3://b", "runs/s3://b", "s3:", "://"] {
            assert!(refuse_url(path).is_ok(), "{path}");
        }
    }
}
