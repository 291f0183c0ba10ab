use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{Operator, Selector, SelectorError};

/// A value that can be used as a label selector: text in kubectl's syntax, a [`Selector`], or the `selector`
/// field of a workload.
pub trait IntoSelector {
    /// Parses or converts this value.
    ///
    /// # Errors
    /// If the API server would refuse it.
    fn into_selector(self) -> Result<Selector, SelectorError>;
}

impl IntoSelector for Selector {
    fn into_selector(self) -> Result<Selector, SelectorError> {
        Ok(self)
    }
}

impl IntoSelector for &Selector {
    fn into_selector(self) -> Result<Selector, SelectorError> {
        Ok(self.clone())
    }
}

impl IntoSelector for &str {
    fn into_selector(self) -> Result<Selector, SelectorError> {
        self.parse()
    }
}

impl IntoSelector for &String {
    fn into_selector(self) -> Result<Selector, SelectorError> {
        self.parse()
    }
}

impl IntoSelector for String {
    fn into_selector(self) -> Result<Selector, SelectorError> {
        self.parse()
    }
}

impl IntoSelector for &LabelSelector {
    fn into_selector(self) -> Result<Selector, SelectorError> {
        let mut selector = Selector::default();
        for (key, value) in self.match_labels.iter().flatten() {
            selector = selector.require(key, Operator::In, [value])?;
        }
        for term in self.match_expressions.iter().flatten() {
            selector = selector.require(&term.key, term.operator.parse()?, term.values.iter().flatten())?;
        }
        Ok(selector)
    }
}
