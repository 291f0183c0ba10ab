//! A radix tree from small numbers to values.

use std::sync::Arc;

/// A key of a [`SlotMap`].
pub(crate) type Slot = u32;

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;

/// A persistent sparse array. A node is freed when its last value is removed.
#[derive(Clone)]
pub(crate) struct SlotMap<T> {
    root: Option<Node<T>>,
    /// How many levels of branches are above the leaves.
    height: u32,
    len: usize,
}

#[derive(Clone)]
enum Node<T> {
    Leaf(Arc<[Option<T>; WIDTH]>),
    Branch(Arc<Branch<T>>),
}

#[derive(Clone)]
struct Branch<T> {
    children: [Option<Node<T>>; WIDTH],
    /// A bit for each child that is completely full, so that the first vacant slot is found without a search.
    full: u32,
}

/// Which child or value of a node at `height` leads to `slot`.
#[inline]
fn digit(slot: Slot, height: u32) -> usize {
    (slot >> (height * BITS)) as usize % WIDTH
}

impl<T: Clone> SlotMap<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The number of slots that the tree can address at its current height. Every occupied slot is below it.
    pub(crate) fn capacity(&self) -> u64 {
        1 << ((self.height + 1) * BITS)
    }

    #[inline]
    pub(crate) fn get(&self, slot: Slot) -> Option<&T> {
        let mut node = self.root.as_ref().filter(|_| u64::from(slot) < self.capacity())?;
        let mut height = self.height;
        loop {
            match node {
                Node::Leaf(values) => return values[digit(slot, 0)].as_ref(),
                Node::Branch(branch) => node = branch.children[digit(slot, height)].as_ref()?,
            }
            height -= 1;
        }
    }

    /// The lowest slot that has no value. Using it keeps the leaves dense.
    pub(crate) fn first_vacant(&self) -> Slot {
        if self.len as u64 == self.capacity() {
            return self.len as Slot;
        }
        let (mut node, mut height, mut slot) = (self.root.as_ref(), self.height, 0);
        while let Some(Node::Branch(branch)) = node {
            let index = branch.full.trailing_ones();
            slot |= index << (height * BITS);
            node = branch.children[index as usize].as_ref();
            height -= 1;
        }
        match node {
            Some(Node::Leaf(values)) => {
                slot | values.iter().take_while(|value| value.is_some()).count() as Slot
            }
            _ => slot,
        }
    }

    /// Stores `value` in `slot`, and returns the previous value.
    pub(crate) fn insert(&mut self, slot: Slot, value: T) -> Option<T> {
        while u64::from(slot) >= self.capacity() {
            self.root = self.root.take().map(|first| {
                let mut branch = Branch { children: Default::default(), full: first.is_full().into() };
                branch.children[0] = Some(first);
                Node::Branch(Arc::new(branch))
            });
            self.height += 1;
        }
        let previous = replace(&mut self.root, self.height, slot, Some(value));
        self.len += usize::from(previous.is_none());
        previous
    }

    pub(crate) fn remove(&mut self, slot: Slot) -> Option<T> {
        self.get(slot)?;
        self.len -= 1;
        replace(&mut self.root, self.height, slot, None)
    }

    /// The values from `first` on, by slot.
    pub(crate) fn iter_from(&self, first: Slot) -> impl Iterator<Item = (Slot, &T)> {
        let leaves = std::iter::successors(self.leaf_from(first), |(start, _)| {
            self.leaf_from(start.checked_add(WIDTH as Slot)?)
        });
        leaves.flat_map(move |(start, values)| {
            (start..).zip(values).filter_map(move |(slot, value)| {
                value.as_ref().filter(|_| slot >= first).map(|value| (slot, value))
            })
        })
    }

    /// Returns the leaf that holds `slot`, or else the next leaf, together with that leaf's first slot.
    fn leaf_from(&self, slot: Slot) -> Option<(Slot, &[Option<T>; WIDTH])> {
        let root = self.root.as_ref().filter(|_| u64::from(slot) < self.capacity())?;
        root.leaf_from(self.height, 0, slot)
    }

    /// Calls `visit` with the values that the two maps have in each slot, skipping the nodes that they share.
    /// So the cost of comparing two versions depends on the number of writes between them, and not on their
    /// size.
    pub(crate) fn for_each_unshared_pair<'a>(
        &'a self,
        other: &'a Self,
        mut visit: impl FnMut(Option<&'a T>, Option<&'a T>),
    ) {
        visit_pairs((self.root.as_ref(), self.height), (other.root.as_ref(), other.height), &mut visit);
    }

    /// Whether both are the very same version.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        is_same_node(self.root.as_ref(), other.root.as_ref())
    }

    /// Estimates how many values no clone shares, which dropping this map would therefore drop. Counting
    /// stops at `limit`.
    pub(crate) fn unshared(&self, limit: usize) -> usize {
        self.root.as_ref().map_or(0, |root| root.unshared(limit)).min(self.len)
    }
}

impl<T> Node<T> {
    fn is_full(&self) -> bool {
        match self {
            Self::Leaf(values) => values.iter().all(Option::is_some),
            Self::Branch(branch) => branch.full == u32::MAX,
        }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(values) => values.iter().all(Option::is_none),
            Self::Branch(branch) => branch.children.iter().all(Option::is_none),
        }
    }

    fn leaf_from(&self, height: u32, start: Slot, slot: Slot) -> Option<(Slot, &[Option<T>; WIDTH])> {
        match self {
            Self::Leaf(values) => Some((start, values)),
            Self::Branch(branch) => (digit(slot, height)..WIDTH).find_map(|index| {
                let child = branch.children[index].as_ref()?;
                let start = start | (index as Slot) << (height * BITS);
                child.leaf_from(height - 1, start, slot.max(start))
            }),
        }
    }

    fn unshared(&self, limit: usize) -> usize {
        match self {
            Self::Leaf(values) if Arc::strong_count(values) == 1 => WIDTH,
            Self::Branch(branch) if Arc::strong_count(branch) == 1 => {
                let mut count = 0;
                for child in branch.children.iter().flatten() {
                    count += child.unshared(limit - count);
                    if count >= limit {
                        break;
                    }
                }
                count
            }
            _ => 0,
        }
    }
}

fn replace<T: Clone>(place: &mut Option<Node<T>>, height: u32, slot: Slot, value: Option<T>) -> Option<T> {
    let is_removal = value.is_none();
    let node = place.get_or_insert_with(|| match height {
        0 => Node::Leaf(Arc::default()),
        _ => Node::Branch(Arc::new(Branch { children: Default::default(), full: 0 })),
    });
    let index = digit(slot, height);
    let previous = match node {
        Node::Leaf(values) => std::mem::replace(&mut Arc::make_mut(values)[index], value),
        Node::Branch(branch) => {
            let branch = Arc::make_mut(branch);
            let previous = replace(&mut branch.children[index], height - 1, slot, value);
            let is_full = branch.children[index].as_ref().is_some_and(Node::is_full);
            branch.full = branch.full & !(1 << index) | u32::from(is_full) << index;
            previous
        }
    };
    if is_removal && node.is_empty() {
        *place = None;
    }
    previous
}

fn is_same_node<T>(a: Option<&Node<T>>, b: Option<&Node<T>>) -> bool {
    match (a, b) {
        (None, None) => true,
        (Some(Node::Leaf(a)), Some(Node::Leaf(b))) => Arc::ptr_eq(a, b),
        (Some(Node::Branch(a)), Some(Node::Branch(b))) => Arc::ptr_eq(a, b),
        _ => false,
    }
}

/// A node, or the lack of one, and its height.
type Subtree<'a, T> = (Option<&'a Node<T>>, u32);

fn visit_pairs<'a, T>(
    ours: Subtree<'a, T>,
    theirs: Subtree<'a, T>,
    visit: &mut impl FnMut(Option<&'a T>, Option<&'a T>),
) {
    if is_same_node(ours.0, theirs.0) {
        return;
    }
    let height = ours.1.max(theirs.1);
    for index in 0..WIDTH {
        if height == 0 {
            let value = |node: Option<&'a Node<T>>| match node {
                Some(Node::Leaf(values)) => values[index].as_ref(),
                _ => None,
            };
            visit(value(ours.0), value(theirs.0));
            continue;
        }
        let child = |subtree: Subtree<'a, T>| match subtree {
            // If the heights differ, the shorter tree's root corresponds to the first child of the taller
            // tree's root.
            (node, own_height) if own_height < height => (node.filter(|_| index == 0), own_height),
            (Some(Node::Branch(branch)), _) => (branch.children[index].as_ref(), height - 1),
            _ => (None, height - 1),
        };
        visit_pairs(child(ours), child(theirs), visit);
    }
}

impl<T> Default for SlotMap<T> {
    fn default() -> Self {
        Self { root: None, height: 0, len: 0 }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    #[test]
    fn it_behaves_as_a_map_and_finds_the_differences_to_its_earlier_clones() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut map, mut model, mut clones) = (SlotMap::default(), BTreeMap::new(), Vec::new());
        for step in 0..4000_u32 {
            if step < 1100 || random.u8(..3) == 0 {
                let vacant = (0..).zip(model.keys()).take_while(|(slot, key)| slot == *key).count() as Slot;
                assert_eq!(map.first_vacant(), vacant);
                let slot = if step % 300 == 299 { random.u32(..step * 20) } else { vacant };
                assert_eq!(map.insert(slot, step), model.insert(slot, step));
            } else {
                let slot = random.u32(..1200);
                assert_eq!(map.remove(slot), model.remove(&slot));
            }
            if step % 250 == 0 {
                clones.push((map.clone(), model.clone()));
            }
        }
        for (clone, then) in &clones {
            assert_eq!(clone.len(), then.len());
            assert!(clone.iter_from(40).eq(then.range(40..).map(|(slot, value)| (*slot, value))));
            let mut differences = BTreeSet::new();
            clone.for_each_unshared_pair(&map, |old, new| {
                differences.extend((old != new).then_some((old, new)))
            });
            let slots = then.keys().chain(model.keys());
            let expected =
                slots.map(|slot| (then.get(slot), model.get(slot))).filter(|(old, new)| old != new);
            assert_eq!(differences, expected.collect());
        }
    }

    #[test]
    fn a_write_beside_a_clone_copies_one_leaf() {
        let mut map = SlotMap::default();
        (0..5000).for_each(|slot| _ = map.insert(slot, slot));
        assert!(map.unshared(1000) >= 1000);
        let clone = map.clone();
        map.insert(2500, 0);
        let mut compared = 0;
        clone.for_each_unshared_pair(&map, |_, _| compared += 1);
        assert_eq!((clone.unshared(1000), compared), (WIDTH, WIDTH));
    }
}
