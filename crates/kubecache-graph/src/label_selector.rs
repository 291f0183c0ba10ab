//! Parses the label selectors inside objects.

use kubecache_store::{CallbackError, Operator, Selector};
use serde_json::Value;

/// Parses a plain map of labels, as in a Service. Returns `None` if it is missing or empty, which selects
/// nothing.
pub(crate) fn of_map(map: &Value) -> Result<Option<Selector>, CallbackError> {
    Ok(Some(with_labels(Selector::default(), map)?).filter(|selector| !selector.is_empty()))
}

/// Parses a `LabelSelector`, or a selector as text. An empty one selects everything. Returns `None` if it is
/// missing, which selects nothing.
pub(crate) fn of_label_selector(value: &Value) -> Result<Option<Selector>, CallbackError> {
    let fields = match value {
        Value::Null => return Ok(None),
        Value::String(text) => return Ok(Some(text.parse()?)),
        other => other.as_object().ok_or("the selector is neither a LabelSelector nor text")?,
    };
    // A plain map of labels would otherwise be read as a selector with no requirements, which selects
    // everything.
    if fields.keys().any(|field| field != "matchLabels" && field != "matchExpressions") {
        return Err(
            "the selector has other fields than `matchLabels` and `matchExpressions`; use `by_label_map`"
                .into(),
        );
    }
    let mut selector = with_labels(Selector::default(), &value["matchLabels"])?;
    for expression in value["matchExpressions"].as_array().into_iter().flatten() {
        let values =
            expression["values"].as_array().into_iter().flatten().map(text).collect::<Result<Vec<_>, _>>()?;
        selector =
            selector.require(text(&expression["key"])?, text(&expression["operator"])?.parse()?, values)?;
    }
    Ok(Some(selector))
}

fn with_labels(mut selector: Selector, map: &Value) -> Result<Selector, CallbackError> {
    if !map.is_null() {
        for (key, value) in map.as_object().ok_or("the selector's labels are no map")? {
            selector = selector.require(key, Operator::In, [text(value)?])?;
        }
    }
    Ok(selector)
}

fn text(value: &Value) -> Result<&str, &'static str> {
    value.as_str().ok_or("a key, value or operator of the selector is no string")
}
