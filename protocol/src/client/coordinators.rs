//! The URLs of a cluster's coordinators, and finding the one that leads.

use std::str::FromStr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use reqwest::{Response, StatusCode};
use url::Url;

use super::{Client, ClientError, root_cause};
use crate::api::{COORDINATOR_HEADER, LEADER_HEADER};

/// How long a coordinator may take to say whether it leads.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A request that takes longer than this may have gone to a leader that is frozen or cut off. In clusters of up to
/// about 12,000 workers, a poll is held for less than this.
const SUSPECT_AFTER: Duration = Duration::from_secs(3);
const SUSPECT_EVERY: Duration = Duration::from_millis(500);
/// How many leader URLs learned from standbys are remembered.
const MAX_NAMED: usize = 4;

/// One or more URLs of the same cluster, written with commas between them.
#[derive(Clone, Debug)]
pub struct CoordinatorUrls(Vec<Url>);

impl FromStr for CoordinatorUrls {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse =
            |text: &str| Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let urls: Option<_> = text.split(',').map(parse).collect();
        urls.map(Self)
            .ok_or("expected a URL such as http://127.0.0.1:7070, or several with commas between them")
    }
}

impl From<Url> for CoordinatorUrls {
    fn from(url: Url) -> Self {
        Self(vec![url])
    }
}

/// What a client and its clones know of the coordinators.
#[derive(Debug)]
pub struct Coordinators {
    given: Vec<Url>,
    learned: Mutex<Learned>,
}

/// What the client has learned from coordinators' responses.
#[derive(Debug, Default)]
struct Learned {
    /// The coordinator that last said it leads, until a request to it fails.
    leader: Option<Url>,
    /// Other URLs that standbys have pointed to, the latest first.
    named: Vec<Url>,
}

/// Why a coordinator did not answer as the leader.
pub enum NotLeading {
    /// It stands by, so there may soon be a leader.
    Standby,
    /// It cannot be reached, for this cause.
    Away(String),
}

impl Coordinators {
    pub fn new(CoordinatorUrls(given): CoordinatorUrls) -> Self {
        Self { given, learned: Mutex::default() }
    }

    pub fn first(&self) -> &Url {
        &self.given[0]
    }

    pub fn use_tls(&self) -> bool {
        self.given.iter().any(|url| url.scheme() == "https")
    }

    pub fn all(&self) -> Vec<Url> {
        self.given.iter().chain(&self.learned.lock().named).cloned().collect()
    }

    /// Where requests go without asking first: to the leader, or to the only coordinator.
    pub fn target(&self) -> Option<Url> {
        let Learned { leader, named } = &*self.learned.lock();
        leader.clone().or_else(|| (self.given.len() + named.len() == 1).then(|| self.first().clone()))
    }

    pub fn sender_of(&self, response: &Response) -> Url {
        // Behind one proxy, coordinators may differ only in their paths.
        let is_sender = |url: &Url| {
            let rest = response.url().path().strip_prefix(url.path().trim_end_matches('/'));
            url.origin() == response.url().origin() && rest.is_some_and(|rest| rest.starts_with('/'))
        };
        let longest = self.all().into_iter().filter(is_sender).max_by_key(|url| url.path().len());
        longest.unwrap_or_else(|| self.first().clone())
    }

    pub fn forget_leader(&self, url: &Url) {
        self.learned.lock().leader.take_if(|leader| leader == url);
    }

    /// Returns true if a standby sent the response, so the request was not carried out. Also remembers the leader URL
    /// that the standby gives.
    pub fn is_standby(&self, response: &Response) -> bool {
        let Some(named) = response.headers().get(LEADER_HEADER) else { return false };
        let named = named.to_str().ok().and_then(|text| text.parse::<Url>().ok());
        // Ignore a URL with another scheme, so that a token meant for TLS is never sent in the clear.
        let named = named.filter(|url| url.scheme() == response.url().scheme() && !self.given.contains(url));
        if let Some(url) = named {
            let named = &mut self.learned.lock().named;
            named.retain(|other| *other != url);
            named.insert(0, url);
            named.truncate(MAX_NAMED);
        }
        true
    }
}

/// Whether the response is what a load balancer gives while no coordinator passes its check.
pub fn has_no_backend(response: &Response) -> bool {
    response.status() == StatusCode::SERVICE_UNAVAILABLE
        && !response.headers().contains_key(COORDINATOR_HEADER)
}

impl Client {
    /// Asks the coordinators at `urls`, all at once, and gives the first that leads.
    pub(super) async fn find_leader(&self, urls: Vec<Url>) -> Result<Url, NotLeading> {
        let mut answers: FuturesUnordered<_> = urls.into_iter().map(|url| self.ask_if_leader(url)).collect();
        let (mut has_standby, mut causes) = (false, Vec::new());
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(url) => return Ok(self.coordinators.learned.lock().leader.insert(url).clone()),
                Err(NotLeading::Standby) => has_standby = true,
                Err(NotLeading::Away(cause)) => causes.push(cause),
            }
        }
        Err(if has_standby { NotLeading::Standby } else { NotLeading::Away(causes.join("; ")) })
    }

    async fn ask_if_leader(&self, url: Url) -> Result<Url, NotLeading> {
        let request = self.http.get(format!("{}/leader", url.as_str().trim_end_matches('/')));
        // Send the token, so that the request does not count towards the limit on unauthenticated requests.
        match request.bearer_auth(self.token.expose()).timeout(PROBE_TIMEOUT).send().await {
            Err(error) => Err(NotLeading::Away(format!("{url}: {}", root_cause(&error)))),
            Ok(response)
                if response.status().is_success() && response.headers().contains_key(COORDINATOR_HEADER) =>
            {
                Ok(url)
            }
            Ok(response) if self.coordinators.is_standby(&response) => Err(NotLeading::Standby),
            Ok(response) if has_no_backend(&response) => Err(NotLeading::Standby),
            Ok(response) => Err(NotLeading::Away(format!("{url}: it answered {}", response.status()))),
        }
    }

    /// Resolves once another coordinator leads in place of the one at `url`, which may never answer.
    pub(super) async fn superseded(&self, url: &Url) -> ClientError {
        tokio::time::sleep(SUSPECT_AFTER).await;
        loop {
            let others = Vec::from_iter(self.coordinators.all().into_iter().filter(|other| other != url));
            // Two URLs may lead to the same coordinator, as a load balancer's and its own do.
            if let Ok(leader) = self.find_leader(others).await
                && self.ask_if_leader(url.clone()).await.is_err()
            {
                return ClientError::Unreachable {
                    url: url.clone(),
                    cause: format!("{leader} leads in its place"),
                };
            }
            tokio::time::sleep(SUSPECT_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use reqwest::ResponseBuilderExt;

    use super::*;

    #[test]
    fn coordinators_behind_one_proxy_are_told_apart_by_their_paths() {
        let urls = "http://proxy/a,http://proxy/,http://proxy/a/b/,http://other/a";
        let coordinators = Coordinators::new(urls.parse().unwrap());
        for (asked, sender) in [
            ("http://proxy/a/v1/jobs", "http://proxy/a"),
            ("http://proxy/a/b/v1/jobs", "http://proxy/a/b/"),
            ("http://proxy/ab/v1/jobs", "http://proxy/"),
            ("http://other/a/v1/jobs", "http://other/a"),
        ] {
            let response = axum::http::Response::builder().url(asked.parse().unwrap()).body("").unwrap();
            assert_eq!(coordinators.sender_of(&response.into()).as_str(), sender, "{asked}");
        }
    }
}
