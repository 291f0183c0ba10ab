use std::{borrow::Cow, fmt, sync::Arc};

/// Ends a component. It sorts before every other character, so keys sort component by component, and a
/// key's leading components are a prefix of its text.
const END: char = '\0';
const ESCAPED_END: &str = "\x01\x01";
const ESCAPE: char = '\x01';
const ESCAPED_ESCAPE: &str = "\x01\x02";

/// The components of a key in an [`Index`](crate::Index). Make one from a string, or from an array or
/// vector of them.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexKey(Arc<str>);

/// Replaces the contents of `text` with the key that has these components.
pub(crate) fn encode(text: &mut String, components: impl IntoIterator<Item: AsRef<str>>) {
    text.clear();
    for component in components {
        push_component(text, component.as_ref());
    }
}

pub(crate) fn push_component(text: &mut String, component: &str) {
    if component.bytes().any(|byte| byte <= ESCAPE as u8) {
        text.push_str(&component.replace(ESCAPE, ESCAPED_ESCAPE).replace(END, ESCAPED_END));
    } else {
        text.push_str(component);
    }
    text.push(END);
}

impl IndexKey {
    /// Its components, in order.
    pub fn components(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.0.split_terminator(END).map(|component| match component.contains(ESCAPE) {
            true => component.replace(ESCAPED_END, "\0").replace(ESCAPED_ESCAPE, "\x01").into(),
            false => component.into(),
        })
    }

    pub(crate) fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn text(&self) -> &str {
        &self.0
    }

    pub(crate) fn and(&self, component: &str) -> Self {
        Self::from_text(&[self.text(), Self::from(component).text()].concat())
    }
}

impl<S: AsRef<str>> FromIterator<S> for IndexKey {
    fn from_iter<I: IntoIterator<Item = S>>(components: I) -> Self {
        // Most keys fit into this capacity, which avoids reallocating for each component.
        let mut text = String::with_capacity(96);
        encode(&mut text, components);
        Self::from_text(&text)
    }
}

impl From<&str> for IndexKey {
    fn from(component: &str) -> Self {
        Self::from_iter([component])
    }
}

impl From<String> for IndexKey {
    fn from(component: String) -> Self {
        Self::from_iter([component])
    }
}

impl<S: AsRef<str>, const N: usize> From<[S; N]> for IndexKey {
    fn from(components: [S; N]) -> Self {
        Self::from_iter(components)
    }
}

impl<S: AsRef<str>> From<Vec<S>> for IndexKey {
    fn from(components: Vec<S>) -> Self {
        Self::from_iter(components)
    }
}

impl fmt::Debug for IndexKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.components()).finish()
    }
}

/// Serializes as an array of its components.
impl serde::Serialize for IndexKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.components())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_as_a_component_and_keeps_its_order() {
        let lists: [&[&str]; 7] =
            [&[], &[""], &["", ""], &["\0"], &["\x01", "\x01\x02\0\x01"], &["a", "z"], &["a\0b"]];
        let keys = lists.map(IndexKey::from_iter);
        assert!(keys.is_sorted_by(|a, b| a < b));
        for (list, key) in lists.iter().zip(&keys) {
            assert_eq!(key.components().collect::<Vec<_>>(), *list);
        }
    }
}
