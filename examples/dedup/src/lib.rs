//! Removes exact and near duplicates from JSON Lines documents, and keeps the least `id` of each cluster.
//!
//! Each document needs a `text` and a unique `id`, which is a number or a string. Only hashes and ids are shuffled to find
//! the clusters. The documents themselves are read again at the end, and shuffled only if the duplicates' ids are too
//! many to broadcast.

mod clusters;
mod minhash;

use serde::{Deserialize, Serialize};
use shufflebox::{Dataset, Values};

use self::clusters::Clusters;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "an id must be a whole number or a string")]
enum Id {
    Number(i64),
    Text(String),
}

#[derive(Clone, Serialize, Deserialize)]
struct Document {
    id: Id,
    text: String,
    #[serde(flatten)]
    other_members: serde_json::Map<String, serde_json::Value>,
}

shufflebox::job!(|_params| {
    let documents = Dataset::<Document>::read("main");
    let links = documents
        .flat_map(|it| minhash::buckets(&it.text).map(move |bucket| (bucket, it.id.clone())))
        .group_by_key()
        .flat_map_groups(|_bucket, mut ids: Values<'_, Id>, out| {
            let first = ids.next().expect("a bucket has a document");
            ids.for_each(|id| out.push(((), (first.clone(), id))));
        });
    // One task joins the links into clusters, with about 100 bytes of memory for each document that has a duplicate.
    let duplicates = links.group_by_key().flat_map_groups(|(), links, out| {
        Clusters::from_iter(links).all_but_least().for_each(|id| out.push(id));
    });
    documents
        .anti_join(&duplicates.counted("duplicates"), |document| document.id.clone(), Id::clone)
        .write("jsonl")
        .input_format("main", "jsonl")
});

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_chain_of_near_duplicates_is_one_cluster_and_its_least_id_stays() {
        // Each text is nearly the same as the next, and the first has nothing of the last.
        let text =
            |start: usize| Vec::from_iter((start..start + 400).map(|word| format!("W{word}"))).join(" ");
        let chain = (0..30).map(|step| json!({"id": 100 - step, "text": text(15 * step), "url": "u"}));
        let others = [(1, ""), (2, ""), (3, "Too short!"), (4, "too  short"), (5, "?")];
        let rows = chain.chain(others.map(|(id, text)| json!({"id": id, "text": text})));
        let kept: Vec<Document> =
            shufflebox::testing::Run::new(job).rows("a", rows).finish().unwrap().records().unwrap();
        assert_eq!(Vec::from_iter(kept.iter().map(|it| it.id.clone())), [71, 1, 3, 5].map(Id::Number));
        assert_eq!(kept[0].other_members["url"], "u");
    }
}
