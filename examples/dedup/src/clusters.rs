//! Connected components, by union-find.

use std::collections::HashMap;
use std::hash::Hash;

/// Items in clusters. Each item's parent is in its cluster, and following parents leads to the cluster's least item.
pub struct Clusters<T> {
    numbers: HashMap<T, usize>,
    items: Vec<T>,
    parents: Vec<usize>,
}

impl<T: Clone + Ord + Hash> Clusters<T> {
    pub fn all_but_least(self) -> impl Iterator<Item = T> {
        let items = self.items.into_iter().zip(self.parents).enumerate();
        items.filter(|(number, (_, parent))| number != parent).map(|(_, (item, _))| item)
    }

    /// The number of the least item in this one's cluster.
    fn root(&mut self, item: T) -> usize {
        let mut number = *self.numbers.entry(item).or_insert_with_key(|item| {
            self.parents.push(self.items.len());
            self.items.push(item.clone());
            self.items.len() - 1
        });
        while self.parents[number] != number {
            // Halving the path keeps later searches short.
            self.parents[number] = self.parents[self.parents[number]];
            number = self.parents[number];
        }
        number
    }
}

/// From pairs of items that belong together.
impl<T: Clone + Ord + Hash> FromIterator<(T, T)> for Clusters<T> {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(links: I) -> Self {
        let mut clusters = Self { numbers: HashMap::new(), items: Vec::new(), parents: Vec::new() };
        for (one, other) in links {
            let mut roots = [clusters.root(one), clusters.root(other)];
            roots.sort_by_key(|&root| &clusters.items[root]);
            clusters.parents[roots[1]] = roots[0];
        }
        clusters
    }
}
