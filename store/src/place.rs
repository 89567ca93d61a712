//! Tells what a user's path is: a local one, or a URL.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use tensorwire_blocking_driver::{Result, refuse_url};

use crate::folder::Folder;
use crate::remote::Remote;
use crate::store::{Store, error};

const SCHEMES: [&str; 5] = ["s3", "gs", "az", "http", "https"];

/// A path or a URL, once it is known which.
///
/// ```no_run
/// use tensorwire_blocking_driver::{Archive, Writer};
/// use tensorwire_store::{Place, for_upload};
///
/// let Place::Remote(place) = Place::of("s3://models/run/last.twr")? else { unreachable!() };
/// let mut writer = Writer::with_options(place.create("")?, for_upload(Default::default()))?;
/// writer.finish()?;
/// writer.get_mut().commit()?;
/// let archive = Archive::new(place.open_existing()?)?;
/// # Ok::<(), tensorwire_blocking_driver::Error>(())
/// ```
#[derive(Clone, Debug)]
pub enum Place {
    /// A path, which may have been given as `file://`.
    Local(PathBuf),
    /// `s3://`, `gs://` or `az://`; or `http://` or `https://`, which can only be read.
    Remote(Arc<dyn Remote>),
}

impl Place {
    /// Refuses any other scheme. It makes no request, and takes this thread's
    /// [`StorageOptions`](crate::StorageOptions).
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        match remote_url(path.as_ref()) {
            Some((scheme, rest)) => Ok(Self::Remote(connect(&scheme, rest)?.0)),
            None => local(path.as_ref()).map(Self::Local),
        }
    }

    /// `path` as messages may show it: a URL without its user, password and query.
    pub fn shown(path: impl AsRef<Path>) -> PathBuf {
        match remote_url(path.as_ref()) {
            Some((scheme, rest)) => shown(&scheme, rest).into(),
            None => path.as_ref().into(),
        }
    }
}

/// The store of a checkpoint at a place that a user has named.
pub(crate) fn store_at(path: &Path) -> Result<Arc<dyn Store>> {
    match remote_url(path) {
        Some((scheme, rest)) => Ok(connect(&scheme, rest)?.1),
        None => Ok(Arc::new(Folder::new(&local(path)?)?)),
    }
}

fn url(path: &Path) -> Option<(String, &str)> {
    let (scheme, rest) = path.to_str()?.split_once("://")?;
    Some((scheme.to_ascii_lowercase(), rest))
}

fn remote_url(path: &Path) -> Option<(String, &str)> {
    url(path).filter(|(scheme, _)| SCHEMES.contains(&scheme.as_str()))
}

fn local(path: &Path) -> Result<PathBuf> {
    let Some((_, rest)) = url(path).filter(|(scheme, _)| scheme == "file") else {
        return refuse_url(path).map(|()| path.into()).map_err(|refusal| {
            let start = path.iter().next().unwrap_or_default().display();
            let known = "file://, s3://, gs://, az://, http:// or https://";
            let local = r#"a path that looks like one must start with "./""#;
            error!(
                Unsupported,
                "cannot use this URL ({start}/...): one starts with {known}, and {local}"
            )
            .with_cause(refusal)
        });
    };
    let absolute =
        Some(rest.strip_prefix("localhost").unwrap_or(rest)).filter(|p| p.starts_with('/'));
    let decoded = absolute.and_then(|path| percent_decode_str(path).decode_utf8().ok());
    let decoded =
        decoded.ok_or_else(|| error!(Misuse, "a file URL is file:///ABSOLUTE/PATH, in UTF-8"))?;
    Ok(decoded[usize::from(cfg!(windows))..].into())
}

fn shown(scheme: &str, rest: &str) -> String {
    let host = rest.split('/').next().unwrap_or_default();
    // A secret key may hold a slash, so a colon that no port follows starts one.
    let is_port = |text: &str| text.ends_with(']') || text.parse::<u16>().is_ok();
    let has_password = host.rsplit_once(':').is_some_and(|(_, end)| !is_port(end));
    let authority = if has_password && !host.contains('@') { rest } else { host };
    let rest = &rest[authority.rfind('@').map_or(0, |at| at + 1)..];
    let has_query = scheme.starts_with("http") || has_settings(rest);
    format!(
        "{scheme}://{}",
        &rest[..rest.find(['?', '#']).filter(|_| has_query).unwrap_or(rest.len())]
    )
}

/// Whether a bucket's URL ends in a query, as other programs take settings and signatures.
pub(crate) fn has_settings(url: &str) -> bool {
    url.split_once('?').is_some_and(|(_, query)| query.contains('='))
}

#[cfg(feature = "cloud")]
fn connect(scheme: &str, rest: &str) -> Result<(Arc<dyn Remote>, Arc<dyn Store>)> {
    crate::interrupt::ignore_others();
    let location = crate::cloud::Location::new(scheme, rest, shown(scheme, rest))?;
    Ok((Arc::new(location.clone()), Arc::new(crate::cloud::Bucket::new(location))))
}

#[cfg(not(feature = "cloud"))]
fn connect(scheme: &str, _: &str) -> Result<(Arc<dyn Remote>, Arc<dyn Store>)> {
    Err(error!(
        Unsupported,
        "cannot use a URL ({scheme}://...): tensorwire-store was built without its feature `cloud`"
    ))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_file_url_is_a_path_and_other_schemes_are_refused() {
        for (url, expected) in [
            ("file:///a%20b/c", Some("/a b/c")),
            ("FILE://localhost/a", Some("/a")),
            ("./s3://b", Some("./s3://b")),
            ("file://host/a", None),
            ("file:///%ff", None),
            ("s3:/collapsed/key", None),
            ("ftp://host/a", None),
        ] {
            assert_eq!(local(url.as_ref()).ok(), expected.map(PathBuf::from), "{url}");
        }
    }

    #[test]
    fn a_url_is_shown_without_its_secrets() {
        for (url, expected) in [
            ("https://me:secret@host/a@b?sig=secret/x#y", "https://host/a@b"),
            ("s3://key:secret@bucket/what?", "s3://bucket/what?"),
            ("s3://key:sec/ret@bucket/a", "s3://bucket/a"),
            ("az://container/a?sv=1&sig=secret", "az://container/a"),
            ("http://host:80/a@b", "http://host:80/a@b"),
            ("http://[::1]/a@b", "http://[::1]/a@b"),
            ("folder/a?b", "folder/a?b"),
        ] {
            assert_eq!(Place::shown(url), Path::new(expected));
        }
    }
}
