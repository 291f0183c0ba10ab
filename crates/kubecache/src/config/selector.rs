//! The three ways to write a label selector.

use super::{ConfigError, node::Node};
use crate::{Operator, Selector};

/// Text, a map of labels, or `matchLabels` and `matchExpressions`.
pub(super) fn read(node: &Node, what: &str) -> Result<Selector, ConfigError> {
    if !node.is_map() {
        return node.text(what)?.parse().map_err(|error| node.error(error));
    }
    const STRUCTURED: [&str; 2] = ["matchLabels", "matchExpressions"];
    let place = format!("`{what}`");
    let has_depth = node.fields(&place, None)?.iter().any(|(_, _, value)| value.text("").is_err());
    if !has_depth && STRUCTURED.iter().all(|key| node.get(key).is_none()) {
        return labels(node, &place);
    }
    node.fields(&place, Some(&STRUCTURED))?;
    let mut selector =
        node.get("matchLabels").map_or(Ok(Selector::default()), |map| labels(map, "`matchLabels`"))?;
    for term in node.get("matchExpressions").map(Node::items).unwrap_or_default() {
        term.fields("an expression", Some(&["key", "operator", "values"]))?;
        let text = |key| term.get(key).map_or(Ok(""), |value| value.text(key));
        let values = term.get("values").map(Node::items).unwrap_or_default();
        let values: Vec<_> = values.iter().map(|value| value.text("values")).collect::<Result<_, _>>()?;
        let key = text("key")?;
        selector = text("operator")?
            .parse()
            .and_then(|operator| selector.require(key, operator, values))
            .map_err(|error| term.error(error))?;
    }
    Ok(selector)
}

fn labels(map: &Node, what: &str) -> Result<Selector, ConfigError> {
    map.fields(what, None)?.into_iter().try_fold(Selector::default(), |selector, (key, at, value)| {
        selector.require(key, Operator::In, [value.text(key)?]).map_err(|error| at.error(error))
    })
}
