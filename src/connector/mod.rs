//! Outside services: where a connector leads, whether this worker agrees to go there, and the calls that it makes.
//!
//! The server's admins define connectors, but the worker's machine is not theirs: a push to a local folder runs its
//! hooks, and a private address is behind the worker's firewall. Both need the consent of whoever runs the worker.

mod api;
mod dialect;
mod forge;
pub mod http;
mod issues;
mod items;
mod jira;
mod markdown;
mod pages;
mod requests;
mod service;
mod slack;

use std::{
    net::{IpAddr, Ipv4Addr},
    path::{Component, PathBuf},
    time::Duration,
};

use url::{Host, Url};

pub use self::{
    api::Api,
    forge::Forge,
    items::{Listing, Post, Written},
    requests::{NewRequest, Request, RequestState},
};
use crate::{config::Config, types::text};

type Result<T, E = Error> = std::result::Result<T, E>;

/// A repository that the worker may reach.
#[derive(Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// `addresses` were checked, so they are the only ones to connect to. Empty: the worker's owner vouches for `url`.
    Http {
        url: Url,
        addresses: Vec<IpAddr>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its url must be https://…, http://… or the absolute path of a folder, with no `..`, `?` or `#`")]
    Url,
    #[error(
        "its url holds a user name or a password; store the token as a secret, and name it in the connector's `secret`"
    )]
    Credential,
    #[error("`{0}` is not a project: write a path such as `acme/api`, with no `..`")]
    Project(String),
    #[error(
        "{place} is {what}, which this worker has not agreed to use: list it under `[worker] allow` in the worker's config, or in MUSTER_ALLOW"
    )]
    NoConsent { place: String, what: &'static str },
    #[error("cannot resolve {0}: {1}")]
    Unresolved(String, std::io::Error),
    /// No answer, or one that may be different next time.
    #[error("{0}")]
    Unreachable(String),
    #[error("the rate limit of {host}")]
    Limited { host: String, wait: Duration },
    /// `said` is the service's own part of `message`.
    #[error("{message}")]
    Refused { status: u16, said: String, message: String },
    #[error("{0}")]
    Failed(String),
}

/// The folders and URLs that the worker's owner has agreed to, each with everything below it.
pub struct Consent(Vec<Location>);

impl Consent {
    /// `variable` is the value of `MUSTER_ALLOW`. An entry that is no location is returned with its fault.
    pub fn new(config: &Config, variable: &str) -> Result<Self, (String, Error)> {
        let own = config.connectors.values().map(|connector| connector.url.as_str());
        let own = own.chain(config.models.values().map(|model| model.url.as_str()));
        let listed = config.worker.allow.iter().map(String::as_str).chain(variable.split(',').map(str::trim));
        let listed = listed.filter(|entry| !entry.is_empty());
        let listed = listed.map(|entry| Location::parse(entry).map_err(|error| (entry.to_owned(), error)));
        own.filter_map(|url| Location::parse(url).ok()).map(Ok).chain(listed).collect::<Result<_, _>>().map(Self)
    }

    /// The model at `url`. Plain http shows its key to the network, so that needs consent too.
    pub async fn locate_model(&self, url: &str) -> Result<Location, Error> {
        match self.locate(url, "").await? {
            Location::Http { url: found, addresses } if found.scheme() == "http" && !addresses.is_empty() => {
                Err(Error::NoConsent { place: url.to_owned(), what: "a plain http address" })
            }
            location => Ok(location),
        }
    }

    /// The repository `project` of the connector at `url`.
    pub async fn locate(&self, url: &str, project: &str) -> Result<Location, Error> {
        let location = Location::parse(url)?.join(project)?;
        if self.0.iter().any(|allowed| allowed.contains(&location)) {
            return Ok(location);
        }
        let refusal = |what| Error::NoConsent { place: url.to_owned(), what };
        let Location::Http { url, .. } = location else { return Err(refusal("a local folder")) };
        let addresses: Vec<IpAddr> = match url.host().ok_or(Error::Url)? {
            Host::Ipv4(ip) => vec![ip.into()],
            Host::Ipv6(ip) => vec![ip.into()],
            Host::Domain(host) => {
                let found = tokio::net::lookup_host((host, 0)).await;
                found.map_err(|error| Error::Unresolved(host.to_owned(), error))?.map(|found| found.ip()).collect()
            }
        };
        if addresses.is_empty() || !addresses.iter().copied().all(is_public) {
            return Err(refusal("a private address"));
        }
        Ok(Location::Http { url, addresses })
    }
}

impl Location {
    fn parse(text: &str) -> Result<Self, Error> {
        let path = match Url::parse(text) {
            Ok(url) if url.password().is_some() || !url.username().is_empty() => return Err(Error::Credential),
            Ok(url) if url.query().is_some() || url.fragment().is_some() => return Err(Error::Url),
            Ok(url) if matches!(url.scheme(), "https" | "http") => {
                return Ok(Self::Http { url, addresses: Vec::new() });
            }
            Ok(url) if url.scheme() == "file" => url.to_file_path().map_err(|()| Error::Url)?,
            _ => PathBuf::from(text),
        };
        if !path.is_absolute() {
            return Err(Error::Url);
        }
        match path.components().any(|part| part == Component::ParentDir) {
            true => path.canonicalize().map(Self::Folder).map_err(|_| Error::Url),
            false => Ok(Self::Folder(path)),
        }
    }

    fn join(mut self, project: &str) -> Result<Self, Error> {
        let parts = project.split('/').filter(|part| !matches!(*part, "" | "."));
        if project.contains(char::is_control) || project.contains('\\') || parts.clone().any(|part| part == "..") {
            return Err(Error::Project(text::line(project, 80)));
        }
        match &mut self {
            Self::Folder(path) => path.extend(parts),
            // Each part is escaped, so none can start a query or climb out.
            Self::Http { url, .. } => {
                url.path_segments_mut().map_err(|()| Error::Url)?.pop_if_empty().extend(parts);
            }
        }
        Ok(self)
    }

    fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder(outer), Self::Folder(inner)) => inner.starts_with(outer),
            (Self::Http { url: outer, .. }, Self::Http { url: inner, .. }) => {
                outer.origin() == inner.origin() && std::path::Path::new(inner.path()).starts_with(outer.path())
            }
            _ => false,
        }
    }
}

fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let reserved =
                matches!(ip.octets(), [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
            !(reserved || ip.is_private() || ip.is_loopback() || ip.is_link_local())
        }
        IpAddr::V6(ip) => match ip.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn consent(variable: &str) -> Consent {
        Consent::new(&Config::default(), variable).unwrap()
    }

    #[test]
    fn only_addresses_on_the_internet_are_public() {
        let private = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 255.255.255.255 \
                       ::1 :: fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for ip in private.split(' ') {
            assert!(!is_public(ip.parse().unwrap()), "{ip}");
        }
        assert!(is_public("203.0.113.7".parse().unwrap()) && is_public("2001:db8::7".parse().unwrap()));
    }

    #[tokio::test]
    async fn consent_covers_what_is_below_an_entry_and_nothing_beside_it() {
        let consent = consent("/srv/git, http://127.0.0.1:3000/team");
        assert_eq!(consent.locate("/srv", "git/api").await.unwrap(), Location::Folder("/srv/git/api".into()));
        assert!(consent.locate("http://127.0.0.1:3000/", "team/api").await.is_ok());
        for (url, project) in [
            ("/srv/git-private", "api"),
            ("file:///srv", "api"),
            ("http://127.0.0.1:3000", "teams/api"),
            ("http://127.0.0.1:3001", "team/api"),
            ("http://2130706433", "api"),
        ] {
            assert!(matches!(consent.locate(url, project).await, Err(Error::NoConsent { .. })), "{url}");
        }
    }

    #[tokio::test]
    async fn a_project_cannot_leave_its_connector() {
        let consent = consent("/srv/git,https://git.example");
        assert!(matches!(consent.locate("/srv/git", "../etc").await, Err(Error::Project(_))));
        let Ok(Location::Http { url, .. }) = consent.locate("https://git.example/a", "%2e%2e/b?c#d").await else {
            panic!("the project was refused");
        };
        assert_eq!(url.as_str(), "https://git.example/a/%252e%252e/b%3Fc%23d");
    }

    #[tokio::test]
    async fn other_transports_are_refused() {
        for url in ["ssh://git.example/a", "git@git.example:a", "ext::sh -c id", "git://git.example", "repos", "-u"] {
            assert!(matches!(consent("/").locate(url, "api").await, Err(Error::Url)), "{url}");
        }
        for url in ["https://a:b@git.example", "https://token@git.example"] {
            assert!(matches!(consent("/").locate(url, "api").await, Err(Error::Credential)), "{url}");
        }
    }
}
