//! The route by which a reducer's worker learns where map output is.

use reqwest::Method;

use super::{Client, ClientError};
use crate::sources::SourceList;

impl Client {
    /// The workers that now have the map output of the attempt's stage.
    pub async fn sources(&self) -> Result<SourceList, ClientError> {
        self.fetch(self.work(Method::GET, &["sources"])).await
    }
}
