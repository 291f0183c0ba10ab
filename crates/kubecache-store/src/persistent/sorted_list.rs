//! A B+ tree that is addressed by position.

use std::{fmt, sync::Arc};

/// Any width from 16 to 64 is about as fast. This one suits the heap test of index churn, which compares the
/// memory in use at two moments to the byte: it gives the trees the same shape at both.
const CHILDREN_PER_BRANCH: usize = 25;

/// A persistent list of keys with values, which the caller keeps sorted: it finds a position with
/// [`partition_point`](Self::partition_point), and inserts or removes there. Every operation takes
/// logarithmic time.
pub struct SortedList<K, V = ()> {
    root: Option<Arc<Node<K, V>>>,
}

/// No node is empty.
#[derive(Clone)]
enum Node<K, V> {
    Leaf(Vec<(K, V)>),
    Branch(Vec<Child<K, V>>),
}

#[derive(Clone)]
struct Child<K, V> {
    last_key: K,
    /// The total number of items in this child and in the children before it.
    end: usize,
    node: Arc<Node<K, V>>,
}

impl<K, V> SortedList<K, V> {
    /// How many items it holds.
    pub fn len(&self) -> usize {
        self.root.as_deref().map_or(0, Node::len)
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// The position of the first key for which `is_before` is false.
    pub fn partition_point(&self, mut is_before: impl FnMut(&K) -> bool) -> usize {
        let Some(mut node) = self.root.as_deref() else { return 0 };
        let mut position = 0;
        loop {
            match node {
                Node::Leaf(items) => return position + items.partition_point(|(key, _)| is_before(key)),
                Node::Branch(children) => {
                    let index = children.partition_point(|child| is_before(&child.last_key));
                    position += start_of(children, index);
                    match children.get(index) {
                        Some(child) => node = &child.node,
                        None => return position,
                    }
                }
            }
        }
    }

    /// The item at `position`.
    pub fn get(&self, position: usize) -> Option<&(K, V)> {
        self.rest_of_leaf(position).first()
    }

    /// The items from `position` on.
    pub fn iter_from(&self, position: usize) -> Iter<'_, K, V> {
        Iter { list: self, leaf: [].iter(), next_leaf: position }
    }

    /// Every item.
    pub fn iter(&self) -> Iter<'_, K, V> {
        self.iter_from(0)
    }

    /// Iterates over the items one leaf at a time, for loops that must be fast.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = &[(K, V)]> {
        let mut position = 0;
        std::iter::from_fn(move || {
            let leaf = self.rest_of_leaf(position);
            position += leaf.len();
            Some(leaf).filter(|leaf| !leaf.is_empty())
        })
    }

    /// Counts the items that no clone shares, which dropping this list would therefore drop. Counting stops
    /// at about `limit`.
    pub fn unshared(&self, limit: usize) -> usize {
        self.root.as_ref().map_or(0, |root| count_unshared(root, limit))
    }

    /// Calls `visit` for each item that no clone shares, and that dropping this list would therefore drop.
    pub(crate) fn for_each_unshared(&self, mut visit: impl FnMut(&V)) {
        if let Some(root) = &self.root {
            visit_unshared(root, &mut visit);
        }
    }

    /// The items from `position` to the end of the leaf that holds it.
    fn rest_of_leaf(&self, mut position: usize) -> &[(K, V)] {
        let Some(mut node) = self.root.as_deref() else { return &[] };
        loop {
            match node {
                Node::Leaf(items) => return items.get(position..).unwrap_or_default(),
                Node::Branch(children) => {
                    let index = child_at(children, position);
                    position -= start_of(children, index);
                    node = &children[index].node;
                }
            }
        }
    }
}

impl<K: Clone, V: Clone> SortedList<K, V> {
    /// The value at `position`.
    pub fn get_mut(&mut self, mut position: usize) -> Option<&mut V> {
        let mut node = Arc::make_mut(self.root.as_mut()?);
        loop {
            match node {
                Node::Leaf(items) => return items.get_mut(position).map(|(_, value)| value),
                Node::Branch(children) => {
                    let index = child_at(children, position);
                    position -= start_of(children, index);
                    node = Arc::make_mut(&mut children[index].node);
                }
            }
        }
    }

    /// Inserts an item before the one at `position`, which must be at most the length.
    pub fn insert(&mut self, position: usize, key: K, value: V) {
        let Some(root) = &mut self.root else {
            self.root = Some(Arc::new(Node::Leaf(vec![(key, value)])));
            return;
        };
        if let Some(right) = Arc::make_mut(root).insert(position, (key, value)) {
            let mut children = vec![Child::new(root.clone()), Child::new(Arc::new(right))];
            recount(&mut children);
            *root = Arc::new(Node::Branch(children));
        }
    }

    /// Appends items, a leaf at a time.
    pub fn extend(&mut self, items: impl IntoIterator<Item = (K, V)>) {
        let mut items = items.into_iter();
        loop {
            if let Some(root) = &mut self.root {
                Arc::make_mut(root).fill_last_leaf(&mut items);
            }
            let Some((key, value)) = items.next() else { return };
            self.insert(self.len(), key, value);
        }
    }

    /// Removes the item at `position`, if there is one.
    pub fn remove(&mut self, position: usize) -> Option<(K, V)> {
        let root = self.root.as_mut().filter(|root| position < root.len())?;
        let item = Arc::make_mut(root).remove(position);
        while let Node::Branch(children) = &**root
            && let [only] = &children[..]
        {
            *root = only.node.clone();
        }
        if root.width() == 0 {
            self.root = None;
        }
        Some(item)
    }
}

impl<K, V> Node<K, V> {
    /// A leaf takes at most about a kilobyte, so that copying one is cheap whatever it holds.
    const ITEMS_PER_LEAF: usize = match size_of::<(K, V)>() {
        ..=4 => 256,
        5..=32 => 32,
        _ => 16,
    };

    fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => start_of(children, children.len()),
        }
    }

    /// How many items or children it holds directly.
    fn width(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.len(),
        }
    }

    fn max_width(&self) -> usize {
        match self {
            Self::Leaf(_) => Self::ITEMS_PER_LEAF,
            Self::Branch(_) => CHILDREN_PER_BRANCH,
        }
    }

    fn last_key(&self) -> &K {
        match self {
            Self::Leaf(items) => &items[items.len() - 1].0,
            Self::Branch(children) => &children[children.len() - 1].last_key,
        }
    }
}

impl<K: Clone, V: Clone> Node<K, V> {
    /// Inserts an item. If this node had to split, returns its new right neighbour.
    fn insert(&mut self, position: usize, item: (K, V)) -> Option<Self> {
        let children = match self {
            Self::Leaf(items) => {
                return insert_or_split(items, position, item, Self::ITEMS_PER_LEAF).map(Self::Leaf);
            }
            Self::Branch(children) => children,
        };
        let index = child_at(children, position);
        let start = start_of(children, index);
        let child = &mut children[index];
        let split = Arc::make_mut(&mut child.node).insert(position - start, item);
        if split.is_some() || position == child.end {
            child.last_key = child.node.last_key().clone();
        }
        let Some(right) = split else {
            for child in &mut children[index..] {
                child.end += 1;
            }
            return None;
        };
        let split = insert_or_split(children, index + 1, Child::new(Arc::new(right)), CHILDREN_PER_BRANCH);
        recount(children);
        split.map(|mut right| {
            recount(&mut right);
            Self::Branch(right)
        })
    }

    /// Appends items from `more` until the last leaf is full, and returns how many were added.
    fn fill_last_leaf(&mut self, more: &mut impl Iterator<Item = (K, V)>) -> usize {
        match self {
            Self::Leaf(items) => {
                let before = items.len();
                let more = more.take(Self::ITEMS_PER_LEAF - before);
                make_room(items, more.size_hint().0, Self::ITEMS_PER_LEAF);
                items.extend(more);
                items.len() - before
            }
            Self::Branch(children) => {
                let Some(last) = children.last_mut() else { return 0 };
                let added = Arc::make_mut(&mut last.node).fill_last_leaf(more);
                last.end += added;
                last.last_key = last.node.last_key().clone();
                added
            }
        }
    }

    /// This may leave the node empty, for its parent to remove.
    fn remove(&mut self, position: usize) -> (K, V) {
        let children = match self {
            Self::Leaf(items) => return remove_and_shrink(items, position),
            Self::Branch(children) => children,
        };
        let index = child_at(children, position);
        let start = start_of(children, index);
        let item = Arc::make_mut(&mut children[index].node).remove(position - start);
        for child in &mut children[index..] {
            child.end -= 1;
        }
        let child = &mut children[index];
        if child.node.width() == 0 {
            remove_and_shrink(children, index);
            return item;
        }
        if position == child.end {
            child.last_key = child.node.last_key().clone();
        }
        if child.node.width() <= child.node.max_width() / 4 {
            merge_if_small(children, index);
            if index > 0 {
                merge_if_small(children, index - 1);
            }
        }
        item
    }
}

impl<K, V> Drop for Node<K, V> {
    fn drop(&mut self) {
        if let Self::Leaf(items) = self {
            crate::reclaim::free_and_tidy_now_and_then(std::mem::take(items));
        }
    }
}

impl<K: Clone, V> Child<K, V> {
    /// Leaves `end` at 0, so the caller must call [`recount`].
    fn new(node: Arc<Node<K, V>>) -> Self {
        Self { last_key: node.last_key().clone(), end: 0, node }
    }
}

/// The child that holds `position`, or the last one if that is past the end.
fn child_at<K, V>(children: &[Child<K, V>], position: usize) -> usize {
    children.partition_point(|child| child.end <= position).min(children.len() - 1)
}

fn start_of<K, V>(children: &[Child<K, V>], index: usize) -> usize {
    index.checked_sub(1).map_or(0, |previous| children[previous].end)
}

fn recount<K, V>(children: &mut [Child<K, V>]) {
    let mut end = 0;
    for child in children {
        end += child.node.len();
        child.end = end;
    }
}

/// Inserts an item. If `items` was full, splits it and returns the right part.
fn insert_or_split<T>(items: &mut Vec<T>, position: usize, item: T, max_width: usize) -> Option<Vec<T>> {
    if items.len() < max_width {
        make_room(items, 1, max_width);
        items.insert(position, item);
        return None;
    }
    // When appending, start a new node instead of splitting in half. Lists arrive sorted, so this keeps their
    // nodes full.
    if position == items.len() {
        return Some(vec![item]);
    }
    let half = items.len() / 2;
    let mut right = items.split_off(half);
    items.shrink_to_fit();
    match position.checked_sub(half) {
        Some(position) => insert_or_split(&mut right, position, item, max_width),
        None => insert_or_split(items, position, item, max_width),
    };
    Some(right)
}

/// Grows the capacity by about a quarter. With `Vec`'s doubling, a quarter of all memory would be unused.
fn make_room<T>(items: &mut Vec<T>, needed: usize, max_width: usize) {
    if items.capacity() - items.len() < needed {
        items.reserve_exact((2 + items.len() / 4).max(needed).min(max_width - items.len()));
    }
}

fn remove_and_shrink<T>(items: &mut Vec<T>, position: usize) -> T {
    let item = items.remove(position);
    if items.len() < items.capacity() / 4 {
        items.shrink_to_fit();
    }
    item
}

/// Joins the child at `left` with the next one, if the result leaves room for more.
fn merge_if_small<K: Clone, V: Clone>(children: &mut Vec<Child<K, V>>, left: usize) {
    let Some([first, second]) = children.get(left..left + 2) else { return };
    if first.node.width() + second.node.width() > first.node.max_width() * 3 / 4 {
        return;
    }
    let right = children.remove(left + 1);
    let merged = &mut children[left];
    merged.last_key = right.last_key;
    merged.end = right.end;
    match (Arc::make_mut(&mut merged.node), &mut Arc::unwrap_or_clone(right.node)) {
        (Node::Leaf(items), Node::Leaf(more)) => items.append(more),
        (Node::Branch(grandchildren), Node::Branch(more)) => {
            grandchildren.append(more);
            recount(grandchildren);
        }
        _ => unreachable!("all leaves are at one depth"),
    }
}

fn count_unshared<K, V>(node: &Arc<Node<K, V>>, limit: usize) -> usize {
    match &**node {
        _ if Arc::strong_count(node) > 1 => 0,
        Node::Leaf(items) => items.len(),
        Node::Branch(children) => children.iter().fold(0, |count, child| match limit.checked_sub(count) {
            Some(left @ 1..) => count + count_unshared(&child.node, left),
            _ => count,
        }),
    }
}

fn visit_unshared<K, V>(node: &Arc<Node<K, V>>, visit: &mut impl FnMut(&V)) {
    if Arc::strong_count(node) > 1 {
        return;
    }
    match &**node {
        Node::Leaf(items) => items.iter().for_each(|(_, value)| visit(value)),
        Node::Branch(children) => children.iter().for_each(|child| visit_unshared(&child.node, visit)),
    }
}

/// The items of a [`SortedList`], in order.
pub struct Iter<'a, K, V = ()> {
    list: &'a SortedList<K, V>,
    leaf: std::slice::Iter<'a, (K, V)>,
    /// The position of the first item after `leaf`.
    next_leaf: usize,
}

impl<'a, K, V> Iterator for Iter<'a, K, V> {
    type Item = &'a (K, V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.leaf.next().or_else(|| {
            self.leaf = self.list.rest_of_leaf(self.next_leaf).iter();
            self.next_leaf += self.leaf.len();
            self.leaf.next()
        })
    }
}

impl<K, V> Default for SortedList<K, V> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<K, V> Clone for SortedList<K, V> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone() }
    }
}

impl<K, V> fmt::Debug for SortedList<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SortedList").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl<K, V> fmt::Debug for Iter<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Wide values make narrow leaves, so that a few thousand items give a tree of three levels.
    type List = SortedList<u32, [u32; 16]>;

    fn assert_holds(list: &List, expected: &[u32]) {
        assert_eq!(list.iter().map(|(key, _)| *key).collect::<Vec<_>>(), expected);
        assert_eq!(list.len(), expected.len());
        for (position, key) in expected.iter().enumerate().step_by(7) {
            assert_eq!(list.partition_point(|other| other < key), position);
            assert_eq!(list.get(position).map(|(_, value)| value[0]), Some(*key));
        }
        assert_eq!(list.partition_point(|_| true), expected.len());
        assert!(list.get(expected.len()).is_none());
    }

    #[test]
    fn it_and_its_earlier_clones_behave_as_sorted_vectors_while_it_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(11);
        let (mut list, mut model, mut clones) = (List::default(), Vec::new(), Vec::new());
        for step in 0..24_000_u32 {
            let is_growing = step < 10_000;
            if random.u8(..10) < if is_growing { 8 } else { 2 } {
                let key = if random.bool() { random.u32(..1 << 20) } else { (1 << 20) + step };
                if let Err(position) = model.binary_search(&key) {
                    model.insert(position, key);
                    list.insert(list.partition_point(|other| *other < key), key, [0; 16]);
                    list.get_mut(position).unwrap()[0] = key;
                }
            } else if !model.is_empty() {
                let position = random.usize(..model.len());
                assert_eq!(list.remove(position).map(|(key, _)| key), Some(model.remove(position)));
            }
            if step % 500 == 0 {
                clones.push((list.clone(), model.clone()));
            }
        }
        assert!(clones.iter().any(|(_, model)| model.len() > 5000) && model.len() < 50);
        assert_holds(&list, &model);
        clones.iter().for_each(|(list, model)| assert_holds(list, model));
    }

    #[test]
    fn a_write_beside_a_clone_copies_one_leaf() {
        let mut list = List::default();
        list.extend((0..5000).map(|key| (key, [key; 16])));
        assert_holds(&list, &Vec::from_iter(0..5000));
        let clone = list.clone();
        list.remove(2500);
        let mut unshared = 0;
        clone.for_each_unshared(|_| unshared += 1);
        assert_eq!((unshared, clone.unshared(100)), (16, 16));
    }
}
